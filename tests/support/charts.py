"""How the common charts start vLLM's container, as options and arguments of `docker run`."""

from support.engine import run
from support.fake_driver import L4, build_fake_driver

CONFINED = ["--cap-drop=ALL", "--security-opt=no-new-privileges"]

# The entrypoint, other options, and the arguments. Each comment names the source and its commit.
CHARTS = {
    "docker": (None, [], ["--model", "m"]),
    # vllm-project/production-stack 010004e, helm/templates/deployment-vllm-multi.yaml
    "production-stack": ("vllm", ["--env=HF_HOME=/tmp"], ["serve", "m", "--host", "0.0.0.0", "--port", "8000"]),
    "production-stack-nightly": ("/opt/venv/bin/vllm", ["--env=HF_HOME=/tmp"], ["serve", "m", "--host", "0.0.0.0"]),
    # llm-d-incubation/llm-d-modelservice c91752d, examples/output-pd.yaml
    "llm-d": ("vllm", ["--env=HF_HOME=/model-cache", "--tmpfs=/model-cache"], ["serve", "m", "--port", "8200"]),
    # kserve/kserve 03940f1, config/runtimes/kserve-vllmserver.yaml
    "kserve": (
        "python",
        [*CONFINED, "--env=HF_HOME=/tmp", "--env=VLLM_CONFIG_ROOT=/tmp"],
        ["-m", "vllm.entrypoints.openai.api_server", "--port=8080", "--model=m"],
    ),
    # kserve/kserve cafb7fd, config/llmisvcconfig/config-llm-template.yaml. It forbids root, so a UID is named.
    "kserve-llm": (
        "vllm",
        [*CONFINED, "--user=1000540000", "--env=HOME=/home", "--volume={empty}:/home", "--env=HF_HUB_CACHE=/models"],
        ["serve", "m", "--port", "8000"],
    ),
}


def starter(image, folder):
    """Starts the image as a chart does, with no network, on a fake GPU."""
    folder.chmod(0o755)
    # As Kubernetes makes an emptyDir.
    (empty := folder / "empty").mkdir()
    empty.chmod(0o777)
    driver = [f"--volume={build_fake_driver(folder)}:/fake:ro", "--env=LD_LIBRARY_PATH=/fake"]

    def start(chart, gpu, *more, options=()):
        entrypoint, settings, arguments = CHARTS[chart]
        settings = [each.format(empty=empty) for each in settings]
        settings += [*options, *([f"--entrypoint={entrypoint}"] if entrypoint else [])]
        command = ["docker", "run", "--rm", "--network=none", *driver, f"--env=FAKE_GPUS={gpu}", *settings]
        return run(*command, image, *arguments, *more, check=False)

    return start


def check_a_wrong_gpu_stops_it(start, chart, gpu=L4):
    refused = start(chart, gpu)
    assert (refused.returncode, refused.stdout) == (4, ""), refused.stderr
    assert refused.stderr.count("error [missing-arch]") == 1
    assert "Traceback" not in refused.stderr
