import importlib.util
import os

if not (os.environ.get("CI") or importlib.util.find_spec("timm")):
    collect_ignore_glob = ["test_*.py"]
