"""A real S3 server, SeaweedFS, on the loopback of the network that `tests/rigs/team` makes."""

import contextlib
import json
import os
import subprocess
from pathlib import Path

from harness import wait_for

TOOLS = Path(os.environ["SEALRUN_TOOLS"])
DVC = TOOLS / "dvc/bin/dvc"
VARIABLES = {
    "AWS_ENDPOINT_URL": "http://127.0.0.1:8333",
    "AWS_ACCESS_KEY_ID": "the-key-id",
    "AWS_SECRET_ACCESS_KEY": "the-secret-key",
    "AWS_EC2_METADATA_DISABLED": "true",
    "DVC_NO_ANALYTICS": "1",
}


def s3(code):
    """Runs Python code in which `s3` is another client than sealrun's."""
    start = "import botocore.session; s3 = botocore.session.Session().create_client('s3')\n"
    command = [TOOLS / "dvc/bin/python", "-c", start + code]
    return subprocess.run(command, env=VARIABLES, capture_output=True, text=True, timeout=300)


@contextlib.contextmanager
def server(folder):
    """It has the bucket `models`."""
    keys = {"accessKey": "the-key-id", "secretKey": "the-secret-key"}
    identity = {
        "name": "team",
        "credentials": [keys],
        "actions": ["Admin", "Read", "Write", "List"],
    }
    (folder / "s3.json").write_text(json.dumps({"identities": [identity]}))
    flags = ["-ip=127.0.0.1", "-ip.bind=127.0.0.1", f"-dir={folder}", "-volume.max=100"]
    flags += ["-master.volumeSizeLimitMB=2000", "-s3", f"-s3.config={folder}/s3.json"]
    quiet = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
    with subprocess.Popen([TOOLS / "bin/weed", "server", *flags], cwd=folder, **quiet) as process:
        try:
            wait_for(lambda: s3("s3.create_bucket(Bucket='models')").returncode == 0, "the server")
            wait_for(
                lambda: s3("s3.put_object(Bucket='models', Key='a')").returncode == 0, "a disk"
            )
            yield
        finally:
            process.kill()
