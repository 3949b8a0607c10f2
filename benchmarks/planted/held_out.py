"""A held-out agent, written without sight of the search or its results."""

from __future__ import annotations

import random
import re

from .stage import Task, call, pick


def operations(rng: random.Random, size: float) -> Task:
    """Triages an incident. What it reads decides what it calls next, so a fault can change the path of the run."""
    count = 1 + round(size * 4)

    def get_incident(world, incident):
        numbers = pick(world, incident).sample(range(10, 60), count)
        alerts = [{"state": "firing", "labels": {"service": f"svc-{number}"}} for number in numbers]
        # A resolved alert is there to be passed over.
        alerts.insert(1, {"state": "resolved", "labels": {"service": "svc-7"}})
        return {"incident": incident, "alerts": alerts, "error_limit": pick(world, incident, "limit").randint(150, 250)}

    def query_metric(world, target, metric, env="staging"):
        low, high = {"errors": (30, 480), "saturation": (45, 99)}[metric]
        return {
            "series": {"target": target, "metric": metric},
            "value": pick(world, target, metric, env).randint(low, high),
        }

    def describe_service(world, service):
        fact = pick(world, service)
        deploy = {"id": f"rel-{fact.randint(100, 999)}", "age_minutes": fact.choice([8, 20, 240, 900])}
        return {"last_deploy": deploy, "depends_on": {"database": f"db-{fact.randint(10, 40)}"}}

    def search_logs(world, service):
        return f"Clients retried {pick(world, service, 'logs').randint(11, 29)} of the failed requests with success."

    def get_status_page(world):
        return {"provider": "operational", "checked": world}

    def get_on_call(world, service):
        return {
            "rota": {"primary": pick(world, service, "rota").choice(["Amara", "Bo", "Chen", "Dara", "Eli", "Femi"])}
        }

    def program(question):
        incident = yield call("get_incident", incident=re.search(r"INC-\d+", question).group())
        services = [alert["labels"]["service"] for alert in incident["alerts"] if alert["state"] == "firing"]
        if len(services) > 1:
            yield call("get_status_page")  # A habit: nothing depends on the result.
        failed, actions = {}, []
        for service in services:
            failed[service] = (yield call("query_metric", target=service, metric="errors", env="production"))["value"]
            if failed[service] <= incident["error_limit"]:
                failed[service] -= int(re.search(r"retried (\d+)", (yield call("search_logs", service=service)))[1])
                continue
            about = yield call("describe_service", service=service)
            if about["last_deploy"]["age_minutes"] < 60:
                actions.append(f"roll back {about['last_deploy']['id']}")
                continue
            # The same tool for another purpose. This value only picks a branch, so a wrong one may do no harm.
            database = about["depends_on"]["database"]
            load = (yield call("query_metric", target=database, metric="saturation", env="production"))["value"]
            actions.append(f"fail over {database}" if load > 70 else f"restart {service}")
        if len(services) > 1:
            rota = (yield call("get_on_call", service=max(failed, key=failed.get)))["rota"]
            actions.append(f"page {rota['primary']}")
        return f"{sum(failed.values())} requests failed. Next: {', '.join(actions) or 'keep watching'}."

    tools = (get_incident, query_metric, describe_service, search_logs, get_status_page, get_on_call)
    return Task(
        f"Triage INC-{rng.randint(1000, 9000)}: how many requests failed, and what should we do? Production only.",
        {"You are on call.": program},
        {tool.__name__: tool for tool in tools},
        instructions=("env",),
        values=("value", "error_limit"),
    )
