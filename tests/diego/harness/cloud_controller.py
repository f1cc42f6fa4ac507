"""Cloud Controller's definitions, with the servers and the files that they name.

The lifecycle's programs are Diego's own. The app and its buildpack are the tests'.
"""

import asyncio
import functools
import gzip
import hashlib
import json
import re
import ssl
from contextlib import asynccontextmanager
from urllib.parse import urlsplit

from aiohttp import web
from cryptography.hazmat.primitives import serialization
from cryptography.hazmat.primitives.asymmetric import rsa

from tests.diego.harness.programs import diego_program
from tests.support.blobstore import Blobstore, make_tar, make_tgz, make_zip
from tests.support.reference import REFERENCE
from tests.support.waiting import eventually

DEFINITIONS = REFERENCE / "cloud-controller"
LIFECYCLE_PROGRAMS = ("builder", "launcher", "docker-launcher", "healthcheck", "diego-sshd")

_BUILDPACK = {
    "bin/detect": b'#!/bin/bash\n[ -x "$1/start" ] && echo tiny\n',
    "bin/compile": b"""#!/bin/bash -e
echo "compiling with $(cat "$2/earlier"), $("$1/reach" staging)"
echo "staged on $CF_STACK" >"$1/staged"
ln -s ../../../usr/bin/env "$1/env"
""",
    "bin/release": b'#!/bin/bash\necho "default_process_types: {web: ./start}"\n',
}
_START = rb"""#!/usr/bin/perl
use IO::Socket::INET;
$| = 1;
$SIG{PIPE} = "IGNORE";
my $server = IO::Socket::INET->new(LocalPort => $ENV{PORT}, Listen => 9, ReuseAddr => 1);
while (my $peer = $server->accept) {
    my ($path) = <$peer> =~ m{^GET (\S+)} or next;
    1 while <$peer> =~ /\S/;
    print $peer "HTTP/1.0 200 OK\r\n\r\n", `./env cat staged /data/notes; ./reach web`;
    print "served $path\n";
}
"""
_MIGRATE = b"""#!/bin/bash -e
echo migrating >&2
until [ -e /data/go ]; do sleep 0.2; done
echo migrated >>/data/notes
echo "$(cat staged), $(./reach task)"
"""
_REACH = """#!/bin/bash
visit() {{
    exec 3<>"/dev/tcp/$1" && printf 'GET /%s HTTP/1.0\\r\\n\\r\\n' "$2" >&3 && read -r <&3
}}
for server in {servers}; do
    (visit "$server" "$1") 2>/dev/null && found+=(reached) || found+=(refused)
done
echo "${{found[@]}}"
"""


class CloudController:
    """Stands in for it, its blobstore and its uploader, and for Diego's file server."""

    def __init__(self, plain, secure, *, witnesses):
        self.droplet = b""
        self.cache = b""
        self._plain, self._secure = plain, secure
        self._outcomes = {}
        servers = " ".join(f"{each.host}/{each.port}" for each in witnesses)
        reach = _REACH.format(servers=servers).encode()
        self._files = {
            "BUILDPACK": make_zip(_BUILDPACK),
            "PACKAGE": make_zip({"start": _START, "migrate": _MIGRATE, "reach": reach}),
            "CACHE": make_tgz({"final/earlier": b"the cache"}),
        }

    def definition(self, name):
        """One of `DEFINITIONS`, filled in. From now on, all its URLs are served."""
        text = (DEFINITIONS / f"{name}.json").read_text()
        files = self._files | {"DROPLET": self.droplet}
        private_key, public_key = _ssh_key()
        values = {
            "FILE_SERVER": f"127.0.0.1:{self._plain.port}",
            "BLOBSTORE": (secure := f"127.0.0.1:{self._secure.port}"),
            "CC_UPLOADER": secure,
            "CLOUD_CONTROLLER": secure,
            "SSH_PRIVATE_KEY": json.dumps(private_key)[1:-1],
            "SSH_AUTHORIZED_KEY": public_key,
            **{f"{kind}_SHA256": hashlib.sha256(it).hexdigest() for kind, it in files.items()},
        }
        text = re.sub("|".join(values), lambda found: values[found[0]], text)
        for url in re.findall(r'"(https?://127[^"]+)"', text):
            self._serve(urlsplit(url).path)
        return json.loads(text)

    async def outcome(self, task):
        """What the BBS posts to the task's callback."""
        return await eventually(lambda: self._outcomes.get(task["task_guid"]), timeout_s=150)

    def _serve(self, path):
        def put(data):
            return self._secure.put(path, data, etag="v1")

        match path.split("/")[1:]:
            case ["v1", "static", lifecycle, _]:
                self._plain.put(path, _lifecycle(lifecycle), etag="v1")
            case ["buildpacks", _]:
                put(self._files["BUILDPACK"])
            case ["packages", _]:
                put(self._files["PACKAGE"])
            case ["buildpack_cache", *_]:
                put(self._files["CACHE"])
            case ["droplets", _]:
                put(self.droplet)
            case ["internal", _, "droplets", *_]:
                signed = self._secure.put("signed", self.droplet, etag="v1")
                self._secure.intercept(path, *[functools.partial(_redirect, signed)] * 9)
            case ["v1", "droplet", _]:
                self._secure.intercept(path, functools.partial(self._store, "droplet"))
            case ["v1", "build_artifacts", _]:
                self._secure.intercept(path, functools.partial(self._store, "cache"))
            case ["internal", _, "staging" | "tasks", *_]:
                self._secure.intercept(path, self._complete)
            case _:
                raise AssertionError(f"nothing serves {path}")

    async def _store(self, kind, request):
        setattr(self, kind, await request.read())
        return web.Response(status=201)

    async def _complete(self, request):
        outcome = await request.json()
        self._outcomes[outcome["task_guid"]] = outcome
        return web.Response()


@asynccontextmanager
async def running_cloud_controller(certificates, *, witnesses):
    """The app's `./reach NAME` visits each of the `witnesses`, and says which it has reached."""
    tls = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH, cafile=certificates.ca)
    tls.load_cert_chain(certificates.cert, certificates.key)
    tls.verify_mode = ssl.CERT_REQUIRED
    for name in ("buildpack_app_lifecycle", "docker_app_lifecycle"):
        await asyncio.to_thread(_lifecycle, name)
    async with Blobstore() as plain, Blobstore(ssl=tls) as secure:
        yield CloudController(plain, secure, witnesses=witnesses)


def with_image_layers(definition):
    """As Cloud Controller sends it with `enable_declarative_asset_downloads`."""
    layers = [_layer(each, "SHARED") for each in definition["cached_dependencies"]]

    def rest(action):
        """Moves the action's downloads to `layers`, and gives what is left of it, if any."""
        ((kind, body),) = action.items()
        if kind == "download":
            layers.append(_layer(body, "EXCLUSIVE"))
            return None
        if "action" in body:
            inner = rest(body["action"])
            return inner and {kind: body | {"action": inner}}
        if "actions" in body:
            inner = list(filter(None, map(rest, body["actions"])))
            return inner and {kind: body | {"actions": inner}}
        return action

    actions = {
        key: rest(definition[key]) or None for key in ("setup", "action") if key in definition
    }
    return definition | actions | {"cached_dependencies": [], "image_layers": layers}


def _layer(download, layer_type):
    layer = {
        "name": download.get("name") or download.get("artifact", ""),
        "url": download["from"],
        "destination_path": "/home/vcap" if download["to"] == "." else download["to"],
        "layer_type": layer_type,
        "media_type": "TGZ" if re.search(r"\.tgz|/droplets/", download["from"]) else "ZIP",
    }
    if digest := download.get("checksum_value"):
        layer |= {"digest_algorithm": "SHA256", "digest_value": digest}
    return layer


async def _redirect(url, _request):
    return web.Response(status=302, headers={"Location": url})


@functools.cache
def _lifecycle(name):
    programs = {each: each for each in ("launcher", "healthcheck", "diego-sshd")}
    if name == "docker_app_lifecycle":
        programs["launcher"] = "docker-launcher"
    else:
        programs["builder"] = "builder"
    files = {inside: diego_program(built).read_bytes() for inside, built in programs.items()}
    return gzip.compress(make_tar(files), compresslevel=1)


@functools.cache
def _ssh_key():
    key = rsa.generate_private_key(public_exponent=65537, key_size=2048)
    encoding, plain = serialization.Encoding, serialization.NoEncryption()
    private = key.private_bytes(encoding.PEM, serialization.PrivateFormat.TraditionalOpenSSL, plain)
    public = key.public_key().public_bytes(encoding.OpenSSH, serialization.PublicFormat.OpenSSH)
    return private.decode(), public.decode()
