"""Describing the global secondary indexes that CloudFormation creates as DynamoDB does."""

from typing import Any


def report_index_status(dynamodb: Any) -> None:
    """MiniStack gives them no status, so whoever waits for ACTIVE would wait for ever."""
    stock_describe = dynamodb._table_description

    def describe(name: str) -> Any:
        table = stock_describe(name)
        if indexes := table.get("GlobalSecondaryIndexes"):
            arn = table["TableArn"]
            table["GlobalSecondaryIndexes"] = [
                {"IndexStatus": "ACTIVE", "IndexArn": f"{arn}/index/{index['IndexName']}", **index}
                for index in indexes
            ]
        return table

    dynamodb._table_description = describe
