"""Each kind of row and queue message, and DynamoDB's wire format."""
