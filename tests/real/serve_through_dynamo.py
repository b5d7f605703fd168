"""A probe for the image: the serve probe's model and request, through Dynamo's frontend and its mock engine."""

from kernelkiln.probes.serving import ServerProcesses
from kernelkiln.probes.tiny_model import TinyModel
from kernelkiln.probes.warm import ask

# The real worker does without NATS, and the mock has no option for that.
MOCKER = """
import dynamo.mocker.main as mocker
runtime = mocker.DistributedRuntime
mocker.DistributedRuntime = lambda *arguments: runtime(*arguments, False)
mocker.main()
"""


def run(bench):
    tiny = TinyModel(model := bench.scratch / "model")
    stack = ServerProcesses(str(model), {"ai-dynamo": ""}, bench.scratch, is_tiny=True)
    (bench.scratch / "mocker.py").write_text(MOCKER)
    commands = [stack.commands()[0], ["mocker", "--discovery-backend", "file", "--model-path", model]]
    stack.commands = lambda: commands
    with stack.running():
        stack.complete(tiny.prompt)
        request = {"model": stack.model, "prompt": tiny.prompt, "max_tokens": 1}
        usage = ask(int(stack.port), "completions", request)["usage"]
    bench.confirm(usage["prompt_tokens"] == len(tiny.prompt.split()), f"the frontend read another prompt: {usage}")
    return stack.name
