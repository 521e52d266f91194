"""Nomad's answers, in the shape that 1.11 gives them."""

import re
from datetime import UTC, datetime

from tests.producers.collectors.fakes import HttpFake, Reply


def stamp(at):
    return at and datetime.fromtimestamp(at / 1000, UTC).strftime("%Y-%m-%dT%H:%M:%S.%f000Z")


def node(name="n1", cores=64, mhz=2000, gpus=16, broken=0, **fields):
    instances = [{"ID": f"GPU-{number}", "Healthy": number >= broken} for number in range(gpus)]
    resources = {
        "Cpu": {"CpuShares": cores * mhz, "TotalCpuCores": cores},
        "Memory": {"MemoryMB": 256 * 1024},
        "Devices": [{"Vendor": "nvidia", "Type": "gpu", "Name": "A100", "Instances": instances}],
    }
    return {
        "ID": name,
        "Status": "ready",
        "SchedulingEligibility": "eligible",
        "NodeResources": resources,
    } | fields


def job(name, submitted_at, status="running", namespace="vision", user="ada", **fields):
    counts = dict.fromkeys(["Complete", "Failed", "Lost", "Queued", "Running", "Starting", "Unknown"], 0)
    return {
        **dict.fromkeys(["ID", "Name"], name),
        **dict.fromkeys(["ParameterizedJob", "Periodic", "Stop"], False),
        **dict.fromkeys(["CreateIndex", "JobModifyIndex", "ModifyIndex"], 10),
        "Datacenters": ["*"],
        "JobSummary": {"JobID": name, "Namespace": namespace, "Summary": {"all": counts}},
        "Meta": {"user": user},
        "Namespace": namespace,
        "NodePool": "default",
        "ParentID": "",
        "Status": status,
        "SubmitTime": submitted_at * 10**6,
        "Type": "batch",
    } | fields


def task(mhz=2000, memory_mib=1024, gpus=0, pinned=None):
    cards = {
        "Vendor": "nvidia",
        "Type": "gpu",
        "Name": "A100",
        "DeviceIDs": [f"GPU-{n}" for n in range(gpus)],
    }
    return {
        "Cpu": {"CpuShares": mhz, "ReservedCores": pinned},
        "Devices": [cards] if gpus else None,
        "Memory": {"MemoryMB": memory_mib, "MemoryMaxMB": 4 * memory_mib},
        "Networks": None,
    }


def allocation(name, of, started_at, ended_at=None, tasks=None, hooks=None, **fields):
    tasks = tasks or {"main": task()}
    state = {"StartedAt": stamp(started_at), "FinishedAt": stamp(ended_at), "Events": []}
    return {
        "AllocatedResources": {
            "Shared": {"DiskMB": 300, "Networks": None, "Ports": None},
            "TaskLifecycles": dict.fromkeys(tasks) | (hooks or {}),
            "Tasks": tasks,
        },
        **dict.fromkeys(["ClientDescription", "DesiredDescription", "FollowupEvalID", "NextAllocation"], ""),
        **dict.fromkeys(["DeploymentStatus", "PreemptedAllocations", "RescheduleTracker"]),
        "ClientStatus": "complete" if ended_at else "running",
        "CreateIndex": of["CreateIndex"] + 1,
        "CreateTime": started_at * 10**6,
        "DesiredStatus": "run",
        "DesiredTransition": dict.fromkeys(["ForceReschedule", "Migrate", "NoShutdownDelay", "Reschedule"]),
        "EvalID": "b90d01da-0000-0000-0000-000000000000",
        "ID": name,
        "JobID": of["ID"],
        "JobVersion": 0,
        "ModifyTime": ((ended_at or started_at) + 200) * 10**6,
        "Name": f"{of['ID']}.all[0]",
        "Namespace": of["Namespace"],
        **dict.fromkeys(["NodeID", "NodeName"], "n1"),
        "TaskStates": dict.fromkeys(tasks, state),
    } | fields


def reading(at, percent=50.0, devices=None, **memory):
    cpu = {"Measured": ["Percent"], "Percent": percent, "TotalTicks": percent * 20}
    memory = {"RSS": 512 << 20, "Usage": 0} | memory
    return {
        "Timestamp": at * 10**6,
        "ResourceUsage": {"CpuStats": cpu, "MemoryStats": memory, "DeviceStats": devices},
    }


def stats(**tasks):
    return {"Tasks": tasks, "Timestamp": max((one["Timestamp"] for one in tasks.values() if one), default=0)}


class NomadApi(HttpFake):
    """Serves `lists`, two to a page, and `paths`."""

    page = 2

    def __init__(self, folder):
        super().__init__(folder)
        self.lists = {"jobs": [], "allocations": [], "nodes": [node()]}
        self.paths = {}

    def settings(self):
        return {"type": "nomad", "url": self.server.url}

    def answer(self, request):
        path, query = request.path.removeprefix("/v1/"), request.query
        if path not in self.lists:
            return self.paths.get(path)
        items = self.lists[path]
        if path != "nodes" and query.get("namespace") != "*":
            items = [item for item in items if item["Namespace"] == "default"]
        if wanted := query.get("filter"):
            items = [item for item in items if re.match(wanted.split('"')[1], item["ID"])]
        first = int(query.get("next_token", 0))
        more = {"X-Nomad-NextToken": str(first + self.page)} if first + self.page < len(items) else {}
        hidden = {"TaskStates": None} if query.get("task_states") == "false" else {}
        return Reply([item | hidden for item in items[first : first + self.page]], headers=more)


class NomadFake(NomadApi):
    feeds = ("jobs", "samples", "capacity")

    def answer(self, request):
        jobs, allocations = [], []
        for one in self.jobs:
            status = "dead" if one.ended_at else "running" if one.started_at else "pending"
            jobs.append(job(f"job{one.number}", one.submitted_at, status, one.vc, one.user))
            if one.started_at:
                tasks = {"main": task(one.cpus * 2000, one.memory_mib, one.gpus)}
                allocations.append(
                    allocation(f"a{one.number}", jobs[-1], one.started_at, one.ended_at, tasks)
                )
                self.paths[f"client/allocation/a{one.number}/stats"] = stats(main=reading(self.now_at))
        self.lists |= {"jobs": jobs, "allocations": allocations}
        return super().answer(request)


FAKES = [NomadFake]
