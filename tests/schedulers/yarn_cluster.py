"""Real YARN clusters, with one node of 8 cores and 4 pretended GPUs."""

import secrets
from pathlib import Path
from xml.sax.saxutils import escape

import httpx

from jobmeter.embedded import jars
from jobmeter.settings import Settings
from tests.schedulers.daemons import Daemons, free_ports, listens, require

_SERVER = "org.apache.hadoop.yarn.server"
_LOGIN_FILTER = "org.apache.hadoop.security.AuthenticationFilterInitializer"
_ADDRESSES = ["webapp.address", "address", "scheduler.address", "resource-tracker.address", "admin.address"]
_LOG = """\
log4j.rootLogger=INFO,out
log4j.appender.out=org.apache.log4j.ConsoleAppender
log4j.appender.out.layout=org.apache.log4j.SimpleLayout
"""
_KERBEROS = """\
[libdefaults]
default_realm = LAB.TEST
dns_canonicalize_hostname = false
dns_lookup_kdc = false
dns_lookup_realm = false
qualify_shortname = ""
rdns = false
udp_preference_limit = 1
[realms]
LAB.TEST = {{
    kdc = 127.0.0.1:{port}
    kdc_listen = 127.0.0.1:{port}
    kdc_tcp_listen = 127.0.0.1:{port}
    database_name = {folder}/principals
    key_stash_file = {folder}/stash
}}
"""


class _Yarn(Daemons):
    def __init__(self, folder, **env):
        require("java")
        super().__init__(folder, env)
        settings, lock = Settings(), Path(__file__).with_name("hadoop.lock")
        self._jars = jars.fetch(
            "Hadoop", lock.read_text(), settings.cache_dir, settings.embedded.maven_mirror
        )
        (folder / "log4j.properties").write_text(_LOG)

    def configure(self, name, properties):
        entries = "".join(
            f"<property><name>{key}</name><value>{escape(str(value))}</value></property>"
            for key, value in properties.items()
        )
        (self.folder / f"{name}.xml").write_text(f"<configuration>{entries}</configuration>")

    def java(self, name, main, *arguments):
        options = [
            "-Xmx512m",
            "-XX:TieredStopAtLevel=1",
            "-XX:+UseSerialGC",
            f"-Djava.io.tmpdir={self.folder}",
        ]
        options += ["--add-opens=java.base/java.lang=ALL-UNNAMED", "-Djava.net.preferIPv4Stack=true"]
        options += [
            "-Dzookeeper.admin.enableServer=false",
            f"-Djava.security.krb5.conf={self.folder}/krb5.conf",
        ]
        self.start(name, "java", *options, "-cp", f"{self.folder}:{self._jars}/*", main, *arguments)

    def addresses(self, suffix=""):
        ports = free_ports(len(_ADDRESSES))
        return ports[0], {
            f"yarn.resourcemanager.{name}{suffix}": f"127.0.0.1:{port}"
            for name, port in zip(_ADDRESSES, ports, strict=True)
        }


class FailoverYarn(_Yarn):
    """Two ResourceManagers that ZooKeeper chooses between, with recovery and nested capacity queues."""

    def open(self):
        folder, (keeper,) = self.folder, free_ports(1)
        self.urls, addresses = {}, {}
        for name in ["rm1", "rm2"]:
            port, own = self.addresses(f".{name}")
            self.urls[name], addresses = f"http://127.0.0.1:{port}", addresses | own
        core = {"hadoop.zk.address": f"127.0.0.1:{keeper}", "hadoop.tmp.dir": folder}
        self.configure("core-site", core)
        # The REST API cannot ask for GPUs, so every container is rounded up to one.
        gpus = {"yarn.resource-types": "yarn.io/gpu", "yarn.resource-types.yarn.io/gpu.minimum-allocation": 1}
        self.configure("resource-types", gpus)
        self.configure("node-resources", {"yarn.nodemanager.resource-type.yarn.io/gpu": 4})
        capacity = {
            "resource-calculator": "org.apache.hadoop.yarn.util.resource.DominantResourceCalculator",
            "maximum-am-resource-percent": 1,
            "root.queues": "research,speech",
            "root.research.capacity": 75,
            "root.research.queues": "vision",
            "root.research.vision.capacity": 100,
            "root.speech.capacity": 25,
            "root.speech.user-limit-factor": 4,
        }
        self.configure("capacity-scheduler", {f"yarn.scheduler.capacity.{k}": v for k, v in capacity.items()})
        yarn = {
            "resourcemanager.ha.enabled": "true",
            "resourcemanager.ha.rm-ids": "rm1,rm2",
            "resourcemanager.cluster-id": "lab",
            "resourcemanager.recovery.enabled": "true",
            "resourcemanager.store.class": f"{_SERVER}.resourcemanager.recovery.ZKRMStateStore",
            "resourcemanager.connect.retry-interval.ms": 500,
            "resourcemanager.nodemanagers.heartbeat-interval-ms": 200,
            "resourcemanager.work-preserving-recovery.scheduling-wait-ms": 0,
            "nodemanager.hostname": "127.0.0.1",
            "nodemanager.localizer.address": "127.0.0.1:0",
            "nodemanager.webapp.address": "127.0.0.1:0",
            "nodemanager.log-dirs": folder / "containers",
            "nodemanager.remote-app-log-dir": folder / "aggregated",
            "nodemanager.resource.memory-mb": 8192,
            "nodemanager.resource.cpu-vcores": 8,
            "nodemanager.vmem-check-enabled": "false",
            "nodemanager.disk-health-checker.enable": "false",
        }
        self.configure("yarn-site", addresses | {f"yarn.{key}": value for key, value in yarn.items()})
        (folder / "zoo.cfg").write_text(
            f"dataDir={folder}/keeper\nclientPort={keeper}\nclientPortAddress=127.0.0.1\ntickTime=3000\n"
        )
        self.java("keeper", "org.apache.zookeeper.server.ZooKeeperServerMain", folder / "zoo.cfg")
        self.wait("ZooKeeper", lambda: listens(keeper))
        for name in self.urls:
            self.start_resource_manager(name)
        self.java("node", f"{_SERVER}.nodemanager.NodeManager")
        self.wait_for_node()
        return self

    def start_resource_manager(self, name):
        self.java(name, f"{_SERVER}.resourcemanager.ResourceManager", f"-Dyarn.resourcemanager.ha.id={name}")

    def state(self, name):
        try:
            return httpx.get(f"{self.urls[name]}/ws/v1/cluster/info", timeout=30).json()["clusterInfo"][
                "haState"
            ]
        except (httpx.HTTPError, ValueError):
            return None

    def active(self):
        return self.wait(
            "an active one", lambda: next((n for n in self.urls if self.state(n) == "ACTIVE"), None)
        )

    def ask(self, method, path, user="ada", **body):
        url = f"{self.urls[self.active()]}/ws/v1/cluster{path}?user.name={user}"
        return httpx.request(method, url, timeout=30, **body).raise_for_status()

    def wait_for_node(self):
        self.wait("the node", lambda: self.ask("GET", "/metrics").json()["clusterMetrics"]["totalMB"])

    def submit(self, seconds, queue, user, cores=1):
        """An application whose master only sleeps, and so fails in the end."""
        app = self.ask("POST", "/apps/new-application", user).json()["application-id"]
        body = {
            "application-id": app,
            "application-name": "sleep",
            "queue": queue,
            "max-app-attempts": 1,
            "am-container-spec": {"commands": {"command": f"sleep {seconds}"}},
            "resource": {"memory": 1024, "vCores": cores},
        }
        self.ask("POST", "/apps", user, json=body)
        return app

    def app(self, app):
        return self.ask("GET", f"/apps/{app}").json()["app"]

    def wait_until(self, app, field):
        self.wait(f"{field} of {app}", lambda: self.app(app)[field] > 0)


class KerberosYarn(_Yarn):
    """A KDC, and a ResourceManager with fair queues whose web server demands Kerberos."""

    def __init__(self, folder):
        require("krb5kdc", "kadmin.local", "kinit")
        config = str(folder / "krb5.conf")
        self.login = {"KRB5_CONFIG": config, "KRB5CCNAME": f"FILE:{folder}/tickets"}
        super().__init__(folder, KRB5_KDC_PROFILE=config, **self.login)

    def open(self):
        folder, (kdc,) = self.folder, free_ports(1)
        (folder / "krb5.conf").write_text(_KERBEROS.format(folder=folder, port=kdc))
        self.run("kdb5_util", "create", "-s", "-P", secrets.token_hex())
        for principal, keytab in [("HTTP/localhost", "server.keytab"), ("jobmeter", "client.keytab")]:
            self.run("kadmin.local", "-p", "admin", "addprinc", "-randkey", principal)
            self.run("kadmin.local", "-p", "admin", "ktadd", "-k", folder / keytab, principal)
        self.start("kdc", "krb5kdc", "-n")
        login = {
            "type": "kerberos",
            "kerberos.principal": "HTTP/localhost@LAB.TEST",
            "kerberos.keytab": folder / "server.keytab",
            "signature.secret.file": folder / "cookie-secret",
        }
        (folder / "cookie-secret").write_text(secrets.token_hex())
        self.configure(
            "core-site",
            {f"hadoop.http.authentication.{key}": value for key, value in login.items()}
            | {"hadoop.http.filter.initializers": _LOGIN_FILTER},
        )
        (folder / "fair-scheduler.xml").write_text(
            '<allocations><queue name="research"><queue name="vision"/></queue></allocations>'
        )
        port, addresses = self.addresses()
        fair = f"{_SERVER}.resourcemanager.scheduler.fair.FairScheduler"
        self.configure("yarn-site", addresses | {"yarn.resourcemanager.scheduler.class": fair})
        self.java("rm", f"{_SERVER}.resourcemanager.ResourceManager")
        self.url = f"http://localhost:{port}"
        self.wait("its start", lambda: "Transitioned to active" in (folder / "rm.out").read_text())
        return self
