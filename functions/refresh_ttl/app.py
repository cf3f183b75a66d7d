"""Extends the expiry of recalled memories. The refresh queue invokes it."""

import os

import boto3

from dynamem.lambdas.background import RefreshHandler
from dynamem.wiring.stack import Stack

stack = Stack(os.environ, boto3.Session())
handler = RefreshHandler(stack.direct_refreshes, os.environ)
