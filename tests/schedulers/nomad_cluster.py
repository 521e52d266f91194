"""A real Nomad server and client in one agent, with access control on."""

import json
import os
from contextlib import suppress

import httpx

from tests.schedulers.daemons import Daemons, free_ports, listens
from tests.schedulers.servers import program

# The rights that docs/sources/nomad.md asks for.
POLICY = 'namespace "*" { capabilities = ["list-jobs", "read-job"] }\nnode { policy = "read" }'
MHZ_PER_CORE = 10_000


class NomadCluster:
    def __init__(self, folder):
        self._daemons = Daemons(folder, {"PATH": os.environ["PATH"]})
        self._port, rpc, serf = free_ports(3)
        self._config = folder / "agent.json"
        self.url, self.token_file = f"http://127.0.0.1:{self._port}", folder / "token"
        self._admin = httpx.Client(base_url=self.url, timeout=30)
        config = {
            "data_dir": str(folder / "data"),
            "bind_addr": "127.0.0.1",
            "advertise": dict.fromkeys(["http", "rpc", "serf"], "127.0.0.1"),
            "ports": {"http": self._port, "rpc": rpc, "serf": serf},
            "disable_update_check": True,
            "acl": {"enabled": True},
            "telemetry": {"publish_allocation_metrics": True},
            "server": {"enabled": True, "bootstrap_expect": 1, "heartbeat_grace": "5m"},
            "client": {
                "enabled": True,
                "network_interface": "lo",
                "cpu_total_compute": MHZ_PER_CORE * os.cpu_count(),
                "memory_total_mb": 4096,
                "gc_disk_usage_threshold": 100,
                "options": {
                    "fingerprint.denylist": "env_aws,env_gce,env_azure,env_digitalocean,consul,vault",
                    "driver.allowlist": "raw_exec",
                },
            },
            "consul": {
                "address": f"unix://{folder}/no-consul",
                **dict.fromkeys(["auto_advertise", "server_auto_join", "client_auto_join"], False),
            },
            "plugin": {"raw_exec": {"config": {"enabled": True}}},
        }
        self._config.write_text(json.dumps(config))

    def start(self):
        self._daemons.start("nomad", program("nomad"), "agent", f"-config={self._config}")
        self._daemons.wait("a leader", lambda: listens(self._port) and self._has_leader())
        if not self.token_file.exists():
            self._admin.headers["X-Nomad-Token"] = self.call("POST", "acl/bootstrap")["SecretID"]
            self.call("POST", "acl/policy/jobmeter", {"Name": "jobmeter", "Rules": POLICY})
            token = self.call("POST", "acl/token", {"Type": "client", "Policies": ["jobmeter"]})
            self.token_file.write_text(token["SecretID"])
        self._daemons.wait("a node", self._has_node)

    def stop(self):
        self._daemons.stop("nomad")

    def close(self):
        """Tasks outlive their agent, so they are stopped first."""
        try:
            with suppress(httpx.TransportError):
                for job in self.call("GET", "jobs?namespace=*"):
                    self.call("DELETE", f"job/{job['ID']}?namespace={job['Namespace']}")
                self._daemons.wait("tasks to stop", lambda: all(map(has_ended, self.allocations("*"))))
                self._daemons.wait("folders to go", self._has_tidied)
        finally:
            self._daemons.close()
            self._admin.close()

    def call(self, method, path, body=None):
        answer = self._admin.request(method, f"/v1/{path}", json=body)
        assert answer.status_code == 200, answer.text
        return answer.json() if answer.content else None

    def submit(self, namespace, name, *tasks):
        self.call("POST", f"namespace/{namespace}", {"Name": namespace})
        group = {
            "Name": "all",
            "Tasks": tasks,
            "RestartPolicy": {"Attempts": 0, "Mode": "fail"},
            "ReschedulePolicy": {"Attempts": 0, "Unlimited": False},
            "EphemeralDisk": {"SizeMB": 10},
        }
        job = {"ID": name, "Namespace": namespace, "Type": "batch", "Meta": {"user": "ada"}}
        self.call("POST", "jobs", {"Job": job | {"TaskGroups": [group]}})

    def allocations(self, namespace):
        return self.call("GET", f"allocations?namespace={namespace}&resources=true")

    def _has_leader(self):
        answer = self._admin.get("/v1/status/leader")
        return answer.status_code == 200 and answer.json()

    def _has_node(self):
        """A new leader refuses a token until it has replayed its log."""
        answer = self._admin.get("/v1/nodes")
        return answer.status_code == 200 and any(node["Status"] == "ready" for node in answer.json())

    def _has_tidied(self):
        self.call("GET", "client/gc")  # run as root, each task's folder holds mounts
        return not any(self._config.parent.glob("data/alloc/*"))


def task(name, script, mhz=5000, memory_mib=256, **more):
    return {
        "Name": name,
        "Driver": "raw_exec",
        "Config": {"command": "timeout", "args": ["120", "sh", "-c", script]},
        "Resources": {"CPU": mhz, "MemoryMB": memory_mib},
        "LogConfig": {"Disabled": True, "MaxFiles": 1, "MaxFileSizeMB": 1},
        **more,
    }


def has_ended(allocation):
    return allocation["ClientStatus"] in ("complete", "failed", "lost")
