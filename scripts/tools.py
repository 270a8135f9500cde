"""Puts the programs that the tests and the demo need into FOLDER/bin, unless they are on PATH: tools.py FOLDER [aws]

With `image` in place of `aws`, it copies the programs that the container image needs there instead.
"""

import asyncio
import os
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

import rattler

# Program -> its package in conda-forge.
CONDA_PROGRAMS = {
    "vault": "vault",
    "etcd": "etcd",
    "kube-apiserver": "kubernetes-server",
    "kube-controller-manager": "kubernetes-server",
    "kubectl": "kubernetes-client",
    "oc": "openshift-cli",
    "oauth2-proxy": "oauth2-proxy",
    "cargo-deny": "cargo-deny",
    "helm": "kubernetes-helm",
    "kustomize": "kustomize",
    "tofu": "opentofu",
}

FUNCTION_PACKAGE = "crossplane-function-pythonic==0.6.3"

# Program -> its package in Debian.
DEBIAN_PROGRAMS = {
    "nats-server": "nats-server",
    "amtool": "prometheus-alertmanager",
    "prometheus": "prometheus",
    "promtool": "prometheus",
    "docker-registry": "docker-registry",
}


def install_debian(folder: Path, program: str, package: str) -> Path:
    """Unpacks Debian's package. Package lists go to a scratch folder, so that no root is needed."""
    if not shutil.which("apt-get"):
        sys.exit(f"{program} is not on PATH, and there is no apt-get to download it with. Install it and try again.")
    with tempfile.TemporaryDirectory() as scratch:
        (Path(scratch) / "partial").mkdir()
        options = [f"Dir::State::Lists={scratch}", f"Dir::Cache={scratch}", "Debug::NoLocking=1", "APT::Sandbox::User="]
        apt = ["apt-get", "-qq", *(f"-o{option}" for option in options)]
        subprocess.run([*apt, "update"], check=True)
        subprocess.run([*apt, "download", package], check=True, cwd=scratch)
        subprocess.run(["dpkg", "-x", next(Path(scratch).glob("*.deb")), folder], check=True)
    return next(folder.glob(f"usr/*bin/{program}"))


async def install_conda(folder: Path, packages: list[str]) -> None:
    records = await rattler.solve(["conda-forge"], packages, virtual_packages=rattler.VirtualPackage.detect())
    await rattler.install(records, target_prefix=folder, show_progress=False)


def install_browser() -> None:
    """It needs too many libraries to be unpacked by itself."""
    install = ["apt-get", "-qq", "install", "--yes", "--no-install-recommends", "chromium", "chromium-driver"]
    if os.geteuid() != 0 or not shutil.which("apt-get"):
        sys.exit(f"chromedriver is not on PATH. Install it and Chromium, on Debian with: sudo {' '.join(install)}")
    subprocess.run(["apt-get", "-qq", "update"], check=True)
    subprocess.run([*install, "fonts-dejavu-core"], check=True, stdout=subprocess.DEVNULL)


def install_function(prefix: Path) -> Path:
    """It needs Python 3.12 or newer, so it gets one of its own."""
    asyncio.run(install_conda(prefix, ["python 3.13.*", "pip"]))
    subprocess.run([prefix / "bin" / "python", "-m", "pip", "install", "--quiet", FUNCTION_PACKAGE], check=True)
    return prefix / "bin" / "function-pythonic"


def install_aws(folder: Path) -> None:
    """The real providers, as a mirror that OpenTofu can use offline."""
    prefix = folder / "conda" / "providers"
    if not (prefix / "plugins").exists():
        print("Fetching the AWS and random providers from conda-forge, 1.3 GB", flush=True)
        asyncio.run(install_conda(prefix, ["terraform-provider-aws 6.*", "terraform-provider-random"]))


def install_for_image(folder: Path) -> None:
    """Copies, since only FOLDER/bin goes into the image."""
    (folder / "bin").mkdir(parents=True, exist_ok=True)
    programs = [install_debian(folder / "debian", name, DEBIAN_PROGRAMS[name]) for name in ("nats-server", "amtool")]
    asyncio.run(install_conda(folder / "conda", [CONDA_PROGRAMS[name] for name in ("helm", "tofu")]))
    programs += [folder / "conda" / "bin" / name for name in ("helm", "tofu")]
    for program in programs:
        shutil.copy(program, folder / "bin")


def main(folder: Path) -> None:
    links = folder / "bin"
    links.mkdir(parents=True, exist_ok=True)

    def is_missing(program: str) -> bool:
        return not (shutil.which(program) or (links / program).exists())

    def link(program: Path) -> None:
        (links / program.name).unlink(missing_ok=True)
        (links / program.name).symlink_to(program)

    for program, package in DEBIAN_PROGRAMS.items():
        if is_missing(program):
            print(f"Fetching {program} from Debian", flush=True)
            link(install_debian(folder / "debian", program, package))
    for program, package in CONDA_PROGRAMS.items():
        if is_missing(program):
            print(f"Fetching {program} from conda-forge", flush=True)
            prefix = folder / "conda" / package
            asyncio.run(install_conda(prefix, [package]))
            link(prefix / "bin" / program)
    if is_missing("chromedriver"):
        print("Installing Chromium from Debian", flush=True)
        install_browser()
    if is_missing("function-pythonic"):
        print("Fetching function-pythonic from PyPI", flush=True)
        link(install_function(folder / "conda" / "python"))


if __name__ == "__main__":
    install = {"aws": install_aws, "image": install_for_image}[sys.argv[2]] if sys.argv[2:] else main
    install(Path(sys.argv[1]).resolve())
