"""What CloudFormation takes in a template, and MiniStack does not."""

from typing import Any


def accept_our_template(provisioners: Any, lambda_svc: Any) -> None:
    make_alarm, concurrency = provisioners._cw_metric_alarm_record, lambda_svc._sqs_esm_concurrency

    def alarm(name: str, properties: dict[str, Any]) -> Any:
        # It refuses metric math. It evaluates no alarm anyway, so any metric will do.
        return make_alarm(
            name, {"Namespace": "-", "MetricName": "-", **properties, "Metrics": None}
        )

    def concurrency_as_a_number(mapping: dict[str, Any], *rest: Any) -> Any:
        # It leaves a Number parameter as the string that it was given as.
        scaling = {name: int(most) for name, most in (mapping.get("ScalingConfig") or {}).items()}
        return concurrency({**mapping, "ScalingConfig": scaling}, *rest)

    provisioners._cw_metric_alarm_record = alarm
    lambda_svc._sqs_esm_concurrency = concurrency_as_a_number
