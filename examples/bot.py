"""Prints a line whenever a target's trouble starts, changes or ends: NATS_URL=nats://HOST python bot.py"""

import asyncio
import json
import os

import nats


async def main() -> None:
    client = await nats.connect(os.environ["NATS_URL"], max_reconnect_attempts=-1)
    # The broker remembers how far a durable consumer has got, so the bot catches up after it was down.
    transitions = await client.jetstream().pull_subscribe("trueup.transitions.>", "bot", stream="TRUEUP_RESULTS")
    while True:
        try:
            [message] = await transitions.fetch(timeout=30)
        except TimeoutError:
            continue
        report = json.loads(message.data)["data"]
        print(report["transition"], report["reconciler"], report["target"], report["status"], flush=True)
        await message.ack()


asyncio.run(main())
