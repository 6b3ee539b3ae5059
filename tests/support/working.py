"""What worker processes do. They import it by name."""

import multiprocessing
import os
import time
from contextlib import suppress

import psutil

import otelcost
from otelcost.instrumentation import remote
from tests.support.runs import chat, spend


def client_of(url):
    import openai

    return openai.OpenAI(base_url=url, api_key="test", max_retries=0)


def answer_and_grade(url):
    with otelcost.pipeline():
        list(chat(client_of(url), stream=True))
    with otelcost.judge():
        chat(client_of(url))


def spend_here_and_below(usd):
    spend(usd)
    with multiprocessing.get_context("fork").Pool(1) as pool:
        pool.apply(spend, (usd,))


def spend_with_one_id():
    with otelcost.call("acme", "any") as call:
        call.record(
            {"id": "chatcmpl-0123456789abcdef", "usage": {"prompt_tokens": 9, "completion_tokens": 1, "cost": 1}}
        )


def die_in_a_call():
    with otelcost.call("acme", "any"):
        os._exit(1)


def die_after_a_call():
    spend(1)
    os._exit(1)


def ask_without_sockets(url):
    def refuse(*arguments, **options):
        raise OSError("the network is down")

    client, remote.Socket = client_of(url), refuse
    with suppress(otelcost.BudgetExceeded):
        chat(client)


def spend_on_request(pipe):
    while True:
        pipe.send("ready")
        spend(pipe.recv())


def wait_until_asleep(pid):
    while psutil.Process(pid).status() != psutil.STATUS_SLEEPING:
        time.sleep(0.005)


def spend_with_a_short_id(number):
    with otelcost.call("acme", "any") as call:
        time.sleep(0.05)
        call.record({"id": f"r{number}", "usage": {"prompt_tokens": 9, "completion_tokens": 1, "cost": 1}})
