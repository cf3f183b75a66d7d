"""Where MiniStack asks for another permission than AWS does."""

from typing import Any


def authorise_converse_as_aws_does(iam_actions: Any) -> None:
    """IAM has no action named Converse, so a role that is right for AWS would be refused."""
    action_of = iam_actions.extract_iam_action

    def as_on_aws(*request: Any, **more: Any) -> Any:
        action = action_of(*request, **more)
        return "bedrock:InvokeModel" if action == "bedrock:Converse" else action

    iam_actions.extract_iam_action = as_on_aws
