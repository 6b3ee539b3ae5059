"""Write a suite in the current folder, and run it as a user would."""

import json
import threading
from contextlib import contextmanager, suppress
from decimal import Decimal
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from types import SimpleNamespace
from typing import NamedTuple

import yaml

from tests.support import spans
from tests.support.provider import GPT, JUDGE
from tests.support.tools import cli

RATE = {"input_per_1m": 0.40, "output_per_1m": 1.60}
TRACE = {"type": "trace", "cost": RATE}
OK = b"HTTP/1.1 200 OK\r\nConnection: close\r\n"
ANYTHING = {"type": "regex", "pattern": "^"}


def write_suite(cases, scorers=(ANYTHING,), target=TRACE, *, targets=None, config=None, **run):
    suite = {"targets": targets or {"agent": target}, "datasets": [{"file": "cases.jsonl"}], "scorers": list(scorers)}
    Path("evals.yaml").write_text(yaml.safe_dump(suite | ({"run": run} if run else {})))
    Path("cases.jsonl").write_text("".join(json.dumps(case) + "\n" for case in cases))
    if config:
        Path("otelcost.yaml").write_text(yaml.safe_dump(config))


def questions(number):
    return [{"id": f"q{at}", "input": f"question {at}"} for at in range(number)]


def native(name="native", steps=(), output="ok", **case):
    steps = [{"tool": step, "input": {}} if isinstance(step, str) else step for step in steps]
    Path(f"{name}.json").write_text(json.dumps({"final_output": output, "steps": steps}))
    return {"id": name, "trace": f"{name}.json", **case}


def traced(name, *each):
    spans.write(Path(f"{name}.json"), each)
    return {"id": name, "trace": f"{name}.json"}


def answering(text="ok", tokens=(220, 48), model="gpt-4o", **options):
    return spans.chat(*tokens, model, more={"output.value": text}, **options)


def run(*args):
    return cli("eval", *args)


def report(*args, code=0):
    done = run(*args, "--format", "json")
    assert done.exit_code == code, done.output
    return json.loads(done.stdout, parse_float=Decimal)


def statuses(found):
    return [case["status"] for case in found["cases"]]


def reasons(case, scorer, **options):
    """Why one case fails one scorer. Empty when it passes."""
    write_suite([case], [scorer], **options)
    done = run("--format", "json")
    assert done.exit_code in (0, 1), done.output
    found = "; ".join(json.loads(done.stdout)["cases"][0]["reasons"])
    assert bool(found) == bool(done.exit_code)
    return found


def model(provider, name=GPT, **more):
    return {"type": "openai-compatible", "url": provider.url, "model": name, **more}


def judge(server, /, **more):
    return {"type": "judge", "url": server.url, "model": JUDGE, "rubric": "Is it kind?", **more}


def grading(request):
    """A provider's answers: full marks from the judge."""
    return '{"score": 1, "reason": "fine"}' if request.body["model"] == JUDGE else "ok"


class Received(NamedTuple):
    line: str  # the method and the target
    headers: dict[str, str]  # names in lower case
    body: object


@contextmanager
def endpoint(reply):
    """A server that answers with a JSON document, or with whatever blocks of bytes a function yields."""
    received = []

    class Handler(BaseHTTPRequestHandler):
        def serve(self):
            body = json.loads(self.rfile.read(int(self.headers.get("content-length", 0))) or "null")
            headers = {name.lower(): value for name, value in self.headers.items()}
            received.append(Received(f"{self.command} {self.path}", headers, body))
            with suppress(OSError):  # clients hang up on purpose
                for block in reply() if callable(reply) else (OK + b"\r\n", json.dumps(reply).encode()):
                    self.wfile.write(block)

        do_GET = do_POST = do_PUT = do_CONNECT = serve

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        try:
            yield SimpleNamespace(url=f"http://127.0.0.1:{server.server_port}", requests=received)
        finally:
            server.shutdown()
