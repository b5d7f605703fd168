"""The part of vLLM's source that registers its connectors to LMCache."""

FOLDER = "vllm/distributed/kv_transfer/kv_connector"
_FACTORY = """\
import importlib

class KVConnectorFactory:
    _registry = {}

    @classmethod
    def register_connector(cls, name, module, kind):
        cls._registry[name] = lambda: importlib.import_module(module)
"""


def vllm_source(*modules):
    """Each is the text of one connector's module. They are called LMCache0, LMCache1 and so on."""
    files = {f"{FOLDER}/lmcache_{number}.py": text for number, text in enumerate(modules)}
    registrations = "".join(
        f'KVConnectorFactory.register_connector(\n    "LMCache{number}",\n'
        f'    "{FOLDER.replace("/", ".")}.lmcache_{number}",\n    "Connector",\n)\n'
        for number in range(len(modules))
    )
    return files | {f"{FOLDER}/factory.py": _FACTORY + registrations, "vllm/__init__.py": ""}
