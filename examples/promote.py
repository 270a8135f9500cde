"""Opens a merge request for each automatic promotion. All targets that get the same commit share one request.

NATS_URL names the broker. Without --forge, the branch is pushed and no request is opened.
"""

import argparse
import asyncio
import enum
import json
import os
import re
import subprocess
import sys
import urllib.request
from dataclasses import dataclass
from pathlib import Path
from typing import Any
from urllib.parse import quote, urlencode

import nats

HASH = re.compile(r"(target_config_hash:\s*)\S+")
DESCRIPTION = "This commit has passed every stage that these targets subscribe to. Each commit here names its target."
RETRY_SECONDS = 10


class State(enum.Enum):
    """What has become of a branch's requests."""

    NONE = enum.auto()
    OPEN = enum.auto()
    MERGED = enum.auto()
    DECLINED = enum.auto()


@dataclass
class Forge:
    is_github: bool
    api_url: str
    repository: str
    token_file: Path

    def state_of(self, branch: str) -> State:
        """Both forges list the newest request first."""
        if self.is_github:
            owner = self.repository.split("/")[0]
            requests = json.loads(self.call({"head": f"{owner}:{branch}", "state": "all"}))
        else:
            listed = json.loads(self.call({"source_branch": branch, "state": "all"}))
            # Anybody's fork may have a branch of that name.
            requests = [one for one in listed if one["source_project_id"] == one["target_project_id"]]
        if not requests:
            return State.NONE
        if any(one["state"] in ("open", "opened", "locked") for one in requests):
            return State.OPEN
        return State.MERGED if requests[0]["merged_at"] else State.DECLINED

    def open_request(self, branch: str, base: str, title: str) -> None:
        if self.is_github:
            self.call({}, {"head": branch, "base": base, "title": title, "body": DESCRIPTION})
        else:
            self.call({}, {"source_branch": branch, "target_branch": base, "title": title, "description": DESCRIPTION})

    def call(self, query: dict[str, str], body: dict[str, str] | None = None) -> bytes:
        if self.is_github:
            path = f"repos/{quote(self.repository)}/pulls"
        else:
            path = f"projects/{quote(self.repository, safe='')}/merge_requests"
        request = urllib.request.Request(
            f"{self.api_url.rstrip('/')}/{path}?{urlencode(query)}",
            data=json.dumps(body).encode() if body else None,
            headers={"Content-Type": "application/json"},
        )
        request.add_unredirected_header("Authorization", f"Bearer {self.token()}")
        with urllib.request.urlopen(request, timeout=20) as reply:
            return reply.read()

    def token(self) -> str:
        """The file is read anew each time, so that it can be rotated."""
        token = self.token_file.read_text().strip()
        # The error about a bad header would quote it.
        if not re.fullmatch(r"[!-~]+", token):
            raise OSError(f"{self.token_file} does not hold one token")
        return token


def promoted(text: str, promotion: dict[str, Any]) -> str:
    """Edits the lines in place, so that comments stay. A file that has moved on since the event is left as it is."""
    lines = text.splitlines(keepends=True)
    position = promotion["line"] - 1
    if position >= len(lines) or promotion["from"] not in lines[position]:
        return text
    lines[position] = lines[position].replace(promotion["from"], promotion["to"])
    hashes = {item["channel"]: item["data"][0]["target_config_hash"] for item in promotion["promotion_data"]}
    indent = lines[position].find("ref")
    channel = None
    for number, line in enumerate(lines[position + 1 :], position + 1):
        if line[:indent].strip():
            break
        if named := re.search(r"channel:\s*['\"]?([^\s'\",]+)", line):
            channel = named[1]
        if channel in hashes:
            lines[number] = HASH.sub(rf"\g<1>'{hashes[channel]}'", line)
    return "".join(lines)


@dataclass
class Bot:
    """It keeps no state of its own. The branch and the forge say what is left to do, so any message may come again."""

    clone: Path
    base: str
    forge: Forge | None

    def promote(self, promotion: dict[str, Any]) -> None:
        commit = promotion["to"]
        branch = f"promote/{commit}"
        self.check_out(branch)
        if self.edit(promotion):
            self.git("commit", "--quiet", "--all", f"--message=Promote {promotion['target']} to {commit[:8]}")
            self.git("push", "--quiet", "--force", "origin", f"HEAD:refs/heads/{branch}")
            print("pushed", branch, flush=True)
        has_changes = bool(self.git("diff", "--name-only", f"origin/{self.base}", "HEAD"))
        # The forge is asked again, since the request may have been merged just before the push.
        if has_changes and self.forge and self.forge.state_of(branch) in (State.NONE, State.MERGED):
            saas = promotion["target"].split("/")[-1]
            self.forge.open_request(branch, self.base, f"Promote {saas} to {commit[:8]}")
            print("opened a request for", branch, flush=True)

    def check_out(self, branch: str) -> None:
        """Leaves the base in the work tree, with the edits that wait on the branch."""
        is_merged = self.forge and self.forge.state_of(branch) is State.MERGED
        self.git("fetch", "--quiet", "--prune", "origin")
        if is_merged or not self.git("branch", "--remotes", "--list", f"origin/{branch}"):
            self.git("checkout", "--quiet", "--force", "--detach", f"origin/{self.base}")
            return
        self.git("checkout", "--quiet", "--force", "--detach", f"origin/{branch}")
        # An event's line numbers are those of the base. A conflict fails, since either side's edit would be lost.
        self.git("merge", "--quiet", "--no-edit", f"origin/{self.base}")

    def edit(self, promotion: dict[str, Any]) -> bool:
        file = (self.clone / promotion["file"]).resolve()
        if not file.is_relative_to(self.clone / "data") or not file.is_file():
            return False
        text = file.read_bytes().decode()
        edited = promoted(text, promotion)
        file.write_bytes(edited.encode())
        return edited != text

    def git(self, *words: str) -> str:
        command = ["git", "-C", str(self.clone), *words]
        return subprocess.run(command, check=True, stdout=subprocess.PIPE, text=True, timeout=300).stdout


async def serve(bot: Bot) -> None:
    client = await nats.connect(os.environ["NATS_URL"], max_reconnect_attempts=-1)
    promotions = await client.jetstream().pull_subscribe("trueup.promotions.>", "bot", stream="TRUEUP_RESULTS")
    while True:
        try:
            [message] = await promotions.fetch(timeout=30)
        except TimeoutError:
            continue
        try:
            promotion = json.loads(message.data)["data"]
            if promotion["auto"]:
                await asyncio.to_thread(bot.promote, promotion)
        except Exception as error:
            # One promotion that fails must not stop the others.
            print(f"will try {message.subject} again: {error}", file=sys.stderr, flush=True)
            await message.nak(delay=RETRY_SECONDS)
        else:
            await message.ack()


def configured_bot() -> Bot:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("clone", type=Path, help="a clone of app-interface that only this bot uses")
    parser.add_argument("--branch", default="main", help="the tracked branch")
    parser.add_argument("--forge", choices=["github", "gitlab"])
    parser.add_argument("--api-url", help="such as https://api.github.com or https://gitlab.example.com/api/v4")
    parser.add_argument("--repository", help="such as ops/app-interface")
    parser.add_argument("--token-file", type=Path)
    flags = parser.parse_args()
    of_forge = [flags.forge, flags.api_url, flags.repository, flags.token_file]
    if any(of_forge) and not all(of_forge):
        parser.error("--forge, --api-url, --repository and --token-file go together")
    forge = Forge(flags.forge == "github", flags.api_url, flags.repository, flags.token_file) if flags.forge else None
    return Bot(flags.clone.resolve(), flags.branch, forge)


if __name__ == "__main__":
    asyncio.run(serve(configured_bot()))
