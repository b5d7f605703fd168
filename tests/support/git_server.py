"""Git repositories, served on loopback by git's own HTTP back end."""

import base64
import os
import subprocess
from contextlib import contextmanager

from support.archives import write_files
from support.servers import serving

# So that the same files always make the same commit, and a builder's cache holds from one run to the next.
_AUTHOR = {
    f"GIT_{role}_{key}": value
    for role in ("AUTHOR", "COMMITTER")
    for key, value in {"NAME": "tests", "EMAIL": "tests@example.com", "DATE": "2026-01-01T00:00:00Z"}.items()
}


def git(folder, *words):
    command = ["git", "-C", folder, "-c", "commit.gpgSign=false", "-c", "init.defaultBranch=main", *words]
    return subprocess.run(command, env=os.environ | _AUTHOR, check=True, capture_output=True, text=True).stdout


def commit(folder, files, tag=None, submodules=None):
    """Add a commit to the repository, made if need be. A submodule is an address and a commit, by its path."""
    entries = "".join(
        f'[submodule "{path}"]\n\tpath = {path}\n\turl = {url}\n' for path, (url, _) in (submodules or {}).items()
    )
    folder.mkdir(parents=True, exist_ok=True)
    write_files(folder, files | ({".gitmodules": entries} if entries else {}))
    git(folder, "init")
    git(folder, "add", "--all", "--force")
    for path, (_, pinned) in (submodules or {}).items():
        git(folder, "update-index", "--add", "--cacheinfo", f"160000,{pinned},{path}")
    git(folder, "commit", "--allow-empty", "--message", "Files")
    if tag:
        git(folder, "tag", "--force", "--annotate", "--message", tag, tag)
    return git(folder, "rev-parse", "HEAD").strip()


@contextmanager
def serving_git(root, login=None):
    """Yields the address below which each repository in `root` answers. `login` is user:password."""

    def answer(request):
        if login and request.headers.get("Authorization") != f"Basic {base64.b64encode(login.encode()).decode()}":
            return 401, {"WWW-Authenticate": 'Basic realm="tests"'}, b""
        path, _, query = request.path.partition("?")
        body = request.rfile.read(int(request.headers.get("Content-Length", 0)))
        env = {
            "PATH": os.environ["PATH"],
            "GIT_PROJECT_ROOT": str(root),
            "GIT_HTTP_EXPORT_ALL": "1",
            "GIT_PROTOCOL": request.headers.get("Git-Protocol", ""),
            "HTTP_CONTENT_ENCODING": request.headers.get("Content-Encoding", ""),
            "CONTENT_TYPE": request.headers.get("Content-Type", ""),
            "REQUEST_METHOD": request.command,
            "PATH_INFO": path,
            "QUERY_STRING": query,
        }
        output = subprocess.run(["git", "http-backend"], input=body, env=env, capture_output=True).stdout
        head, _, content = output.partition(b"\r\n\r\n")
        headers = dict(line.split(": ", 1) for line in head.decode().splitlines())
        return int(headers.pop("Status", "200").split()[0]), headers, content

    with serving(answer) as address:
        yield address
