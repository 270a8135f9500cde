"""Turns each automatic promotion into a commit on a branch of its own: NATS_URL=nats://HOST python promote.py CLONE

CLONE is a clone of app-interface that only this bot uses. Opening the merge request is left to the forge's own tools.
"""

import asyncio
import json
import os
import re
import subprocess
import sys
from pathlib import Path
from typing import Any

import nats

HASH = re.compile(r"(target_config_hash:\s*)\S+")


def promoted(text: str, promotion: dict[str, Any]) -> str:
    """Edits the lines in place, so that comments stay. A file that has moved on since the event is left as it is."""
    lines, position = text.splitlines(keepends=True), promotion["line"] - 1
    if position >= len(lines) or promotion["from"] not in lines[position]:
        return text
    lines[position] = lines[position].replace(promotion["from"], promotion["to"])
    hashes = {item["channel"]: item["data"][0]["target_config_hash"] for item in promotion["promotion_data"]}
    indent, channel = lines[position].find("ref"), None
    for number, line in enumerate(lines[position + 1 :], position + 1):
        if line[:indent].strip():
            break
        if named := re.search(r"channel:\s*['\"]?([^\s'\",]+)", line):
            channel = named[1]
        if channel in hashes:
            lines[number] = HASH.sub(rf"\g<1>'{hashes[channel]}'", line)
    return "".join(lines)


def push_branch(clone: Path, branch: str, promotion: dict[str, Any]) -> None:
    def git(*words: str) -> None:
        subprocess.run(["git", "-C", clone, *words], check=True)

    git("fetch", "--quiet", "origin")
    git("checkout", "--quiet", "--force", "--detach", "origin/main")
    file = (clone / promotion["file"]).resolve()
    if not file.is_relative_to(clone / "data") or not file.is_file():
        return
    text = file.read_bytes().decode()
    if (edited := promoted(text, promotion)) != text:
        file.write_bytes(edited.encode())
        git("commit", "--quiet", "--all", f"--message=Promote {promotion['target']} to {promotion['to'][:8]}")
        git("push", "--quiet", "--force", "origin", f"HEAD:refs/heads/{branch}")
        print("pushed", branch, flush=True)


async def main(clone: Path) -> None:
    client = await nats.connect(os.environ["NATS_URL"], max_reconnect_attempts=-1)
    promotions = await client.jetstream().pull_subscribe("trueup.promotions.>", "bot", stream="TRUEUP_RESULTS")
    while True:
        try:
            [message] = await promotions.fetch(timeout=30)
        except TimeoutError:
            continue
        event = json.loads(message.data)
        if event["data"]["auto"]:
            # Repeats share an id, and so a branch.
            push_branch(clone, f"promote/{event['id']}", event["data"])
        await message.ack()


asyncio.run(main(Path(sys.argv[1]).resolve()))
