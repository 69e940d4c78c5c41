"""Imitates the Kubeflow Pipelines server, and validates its traffic against the API contract."""

import json
import re
import threading
import uuid
from contextlib import contextmanager
from datetime import UTC, datetime, timedelta
from email import message_from_bytes
from http.server import BaseHTTPRequestHandler, HTTPServer
from urllib.parse import parse_qsl, urlsplit

import jsonschema
import yaml
from google.protobuf.json_format import ParseDict
from kfp.kubernetes.kubernetes_executor_config_pb2 import KubernetesExecutorConfig
from kfp.pipeline_spec.pipeline_spec_pb2 import PipelineSpec, PlatformSpec

from userfold.pipelines.compiler.kubeflow import CompiledPipeline

from .workflows import Replay

PAGE_SIZE = 2  # whatever is asked for, so that every list of three needs paging
FRONT_PAGE = '<!doctype html><html lang="en"><title>Kubeflow Pipelines</title></html>'
ID_FIELDS = {
    "pipelines": "pipeline_id",
    "pipeline_versions": "pipeline_version_id",
    "experiments": "experiment_id",
    "runs": "run_id",
    "recurringRuns": "recurring_run_id",
}


def parse_strictly(pipeline, platform):
    ParseDict(pipeline, PipelineSpec())
    ParseDict(platform, PlatformSpec())
    for pod in platform["platforms"]["kubernetes"]["deploymentSpec"]["executors"].values():
        ParseDict(pod, KubernetesExecutorConfig())


class Refusal(Exception):
    """An HTTP error. Its arguments are the status and the message."""


class Backend:
    """Holds the stand-in server's objects, and answers its requests."""

    def __init__(self, contract):
        self.contract = contract
        for definition in contract["definitions"].values():
            if "properties" in definition:
                definition.setdefault("additionalProperties", False)
        self.objects = {kind: [] for kind in ID_FIELDS}
        self.uploads = {}  # the two documents, by version
        self.violations = []
        self.multi_user = True
        self.version = "2.17.0"
        self.accepts = {"Authorization": "Bearer right"}
        #: Makes a Replay or an Execution from a run and its pipeline's two documents.
        self.start = lambda run, pipeline: Replay("SUCCEEDED")
        self.workflows = {}  # by run
        self.is_behind_the_ui = False
        #: By "METHOD last-part-of-the-template": a function that takes and calls the handler.
        self.faults = {}
        self._clock = datetime(2025, 1, 1, tzinfo=UTC)

    def add(self, kind, **fields):
        self._clock += timedelta(seconds=1)
        created = {
            ID_FIELDS[kind]: str(uuid.uuid4()),
            "created_at": f"{self._clock:%FT%TZ}",
            **fields,
        }
        self.objects[kind].append(created)
        return created

    def answer(self, method, url, headers, content):
        path, query = urlsplit(url).path, dict(parse_qsl(urlsplit(url).query))
        if not any(headers.get(name) == value for name, value in self.accepts.items()):
            raise Refusal(401, "no identity")
        if log := re.fullmatch(r"/apis/v1alpha1/runs/([^/]+)/nodes/([^/]+)/log", path):
            return self._log(*log.groups())  # the server has it, though the contract does not
        if path == "/":
            if not self.is_behind_the_ui:
                raise Refusal(404, "not found")
            return FRONT_PAGE
        if path == "/k8s/pod/logs":
            return self._log_from_the_ui(query)
        template, operation, names = self._operation(method.lower(), path)
        declared = {parameter["name"]: parameter for parameter in operation.get("parameters", [])}
        assert query.keys() <= declared.keys(), query
        body = None
        for parameter in declared.values():
            if parameter["in"] == "body":
                body = json.loads(content)
                self._validate(body, parameter["schema"])
            elif parameter["in"] == "formData":
                form = f"Content-Type: {headers['Content-Type']}\r\n\r\n".encode() + content
                body = message_from_bytes(form).get_payload(0).get_payload(decode=True)
        route = f"{method} {template.rpartition('/')[2]}"
        fault = self.faults.get(route, lambda handle: handle())
        reply = fault(lambda: self._handle(route, query | names, body))
        if route != "GET healthz":  # the real one says more than the contract
            self._validate(reply, operation["responses"]["200"]["schema"])
        return reply

    def _log(self, run_id, node_id):
        if self.is_behind_the_ui:
            return FRONT_PAGE
        log = self.workflows[run_id].logs.get(node_id)
        # The real server has sent its status of 200 before it looks for the log.
        return log or {"error_message": f"Failed to read logs for run {run_id}"}

    def _log_from_the_ui(self, query):
        """Follows the source of Kubeflow's frontend server, rather than a recording."""
        if not self.is_behind_the_ui:
            raise Refusal(404, "not found")
        if self.multi_user and not query.get("podnamespace"):
            raise Refusal(422, "podnamespace argument is required")
        logs = self.workflows[query["runid"]].logs
        [run] = self._matching("runs", {"run_id": query["runid"]})
        metadata = CompiledPipeline(*self.pipeline_of(run)).executor("conclude")[1]["podMetadata"]
        counts = f"{len(metadata.get('annotations', {}))}-{len(metadata['labels'])}"
        node_id = query["podname"].replace(f"-metadata-{counts}-retry-system-container-impl-", "-")
        if node_id not in logs:
            raise Refusal(500, "Could not get main container logs")
        return logs[node_id]

    def pipeline_of(self, run):
        """Returns the two documents that a run or a schedule carries, or refers to."""
        assert ("pipeline_spec" in run) != ("pipeline_version_reference" in run)
        if inline := run.get("pipeline_spec"):
            parse_strictly(inline["pipeline_spec"], inline["platform_spec"])
            return inline["pipeline_spec"], inline["platform_spec"]
        return self.uploads[run["pipeline_version_reference"]["pipeline_version_id"]]

    def offered_by_the_form(self):
        return self.uploads[self.objects["pipeline_versions"][-1]["pipeline_version_id"]]

    def _with_status(self, run):
        status = self.workflows[run["run_id"]].status()
        if isinstance(status, int):
            raise Refusal(status, "away")
        return run | status

    def _operation(self, method, path):
        for template, operations in self.contract["paths"].items():
            pattern = re.sub(r"\{(\w+)\}", r"(?P<\1>[^/:]+)", template)
            if method in operations and (match := re.fullmatch(pattern, path)):
                return template, operations[method], match.groupdict()
        raise AssertionError(f"{method} {path} is not in the contract")

    def _validate(self, value, schema):
        whole = {**schema, "definitions": self.contract["definitions"]}
        # int64 is declared as text, and the server's JSON parser takes a number as well.
        if isinstance(value.get("max_concurrency"), int):
            value["max_concurrency"] = str(value["max_concurrency"])
        jsonschema.Draft4Validator(whole).validate(value)

    def _handle(self, route, parameters, body):
        scope = {"namespace": parameters.get("namespace")}
        named = body.get("namespace") if isinstance(body, dict) else scope["namespace"]
        if named and not self.multi_user:
            raise Refusal(400, "no namespaces in single-user mode")
        match route.split():
            case "GET", "healthz":
                return {"multi_user": self.multi_user, "tag_name": self.version}
            case "GET", "pipelines" | "experiments" as kind:
                wanted = json.loads(parameters.get("filter", "{}")).get("predicates", [])
                name = {"display_name": wanted[0]["stringValue"]} if wanted else {}
                return self._page(kind, parameters, scope | name)
            case "GET", "recurringruns":
                return self._page("recurringRuns", parameters, scope)
            case "GET", "versions":
                return self._page(
                    "pipeline_versions", parameters, {"pipeline_id": parameters["pipeline_id"]}
                )
            case "POST", "upload":
                created = self._add_named("pipelines", parameters["name"], scope)
                self._add_version(parameters, created["pipeline_id"], body)
                return created
            case "POST", "upload_version":
                return self._add_version(parameters, parameters["pipelineid"], body)
            case "POST", "experiments":
                scope = {"namespace": body.get("namespace")}
                return self._add_named("experiments", body["display_name"], scope)
            case "POST", "runs":
                run = self.add("runs", **body)
                self.workflows[run["run_id"]] = self.start(run, self.pipeline_of(run))
                return run
            case "GET", "runs":
                page = self._page(
                    "runs", parameters, {"experiment_id": parameters["experiment_id"]}
                )
                if page:
                    page["runs"] = [self._with_status(run) for run in page["runs"]]
                return page
            case "POST", "{run_id}:terminate":
                self.workflows[parameters["run_id"]].terminate()
                return {}
            case "DELETE", "{pipeline_id}" if self._matching("pipeline_versions", parameters):
                raise Refusal(400, "it has existing pipeline versions")
            case "DELETE", key if key != "{recurring_run_id}":
                [kind] = [kind for kind, name in ID_FIELDS.items() if key == f"{{{name}}}"]
                [deleted] = self._matching(kind, parameters)
                self.objects[kind].remove(deleted)
                return {}
            case "POST", "recurringruns":
                [experiment] = self._matching(
                    "experiments", {"experiment_id": body["experiment_id"]}
                )
                self.pipeline_of(body)
                inherited = {k: v for k, v in experiment.items() if k == "namespace"}
                return self.add("recurringRuns", **body, **inherited, status=f"{body['mode']}D")
            case "GET", "{run_id}":
                return self._with_status(self._matching("runs", parameters)[0])
        [schedule] = self._matching(
            "recurringRuns", {"recurring_run_id": parameters["recurring_run_id"]}
        )
        if route.startswith("DELETE"):
            self.objects["recurringRuns"].remove(schedule)
        else:
            schedule["status"] = route.rpartition(":")[2].upper() + "D"
        return {}

    def _matching(self, kind, fields):
        return [o for o in self.objects[kind] if all(o.get(k) == v for k, v in fields.items())]

    def _page(self, kind, parameters, fields):
        items = self._matching(kind, fields)
        start = int(parameters.get("page_token", 0))
        more = {"next_page_token": str(start + PAGE_SIZE)} if start + PAGE_SIZE < len(items) else {}
        return {kind: items[start : start + PAGE_SIZE], **more} if items else {}

    def _add_named(self, kind, name, scope, **fields):
        if self._matching(kind, scope | {"display_name": name}):
            raise Refusal(409, f"{name} already exists")
        return self.add(kind, display_name=name, **{k: v for k, v in scope.items() if v}, **fields)

    def _add_version(self, parameters, pipeline_id, content):
        parse_strictly(*yaml.safe_load_all(content))
        scope, description = {"pipeline_id": pipeline_id}, parameters["description"]
        created = self._add_named(
            "pipeline_versions", parameters["name"], scope, description=description
        )
        self.uploads[created["pipeline_version_id"]] = tuple(yaml.safe_load_all(content))
        return created


@contextmanager
def serving(backend, tls=None):
    """Serves the backend on a local port, and yields its address."""

    class Handler(BaseHTTPRequestHandler):
        def respond(self):
            content = self.rfile.read(int(self.headers.get("Content-Length", 0)))
            try:
                status, reply = 200, backend.answer(self.command, self.path, self.headers, content)
            except Refusal as refusal:
                status, reply = refusal.args[0], {"message": refusal.args[1]}
            except Exception as error:
                backend.violations.append(error)
                status, reply = 400, {"message": repr(error)}
            text = (reply if isinstance(reply, str) else json.dumps(reply)).encode()
            self.send_response(status)
            self.send_header("Content-Length", str(len(text)))
            self.end_headers()
            self.wfile.write(text)

        do_GET = do_POST = do_DELETE = respond

        def log_message(self, *_):
            pass

    with HTTPServer(("127.0.0.1", 0), Handler) as server:
        if tls:
            server.socket = tls.wrap_socket(server.socket, server_side=True)
        threading.Thread(target=server.serve_forever, args=[0.02], daemon=True).start()
        try:
            yield f"{'https' if tls else 'http'}://127.0.0.1:{server.server_port}"
        finally:
            server.shutdown()
            for workflow in backend.workflows.values():
                workflow.terminate()
    assert not backend.violations
