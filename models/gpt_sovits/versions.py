"""Which version a SoVITS file is. The tensors tell, except that v3's and v4's are alike."""

from __future__ import annotations

import hashlib
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any, Literal

from torch import Tensor

from stretto.models.checkpoints.pickles import version_header
from stretto.models.checkpoints.weights import tensor_in
from stretto.models.errors import LoadError

FlowVersion = Literal["v3", "v4"]
Version = Literal["v1", "v2", "v2Pro", "v2ProPlus", FlowVersion]

V1_PHONES = 322
PRO_WIDTH = 512  # of the decoder; v2ProPlus is wider
PRO_GROUPS = ("sv_emb.", "ge_to512.", "prelu.")
FLOW_GROUPS = ("cfm.", "bridge.", "wns1.")

FLOW_VERSIONS: tuple[FlowVersion, ...] = ("v3", "v4")
HEADERS: dict[str | None, FlowVersion] = {"02": "v3", "03": "v3", "04": "v4"}
NAMED = re.compile(r"(?:(?<![a-z])v|(?<![A-Z])V)[34](?!\d)")  # in s2Gv4 and annV4, but not in rev4
# The published base files, by the MD5 of their first bytes.
DIGEST_BYTES = 8192
DIGESTS: dict[str, FlowVersion] = {
    "43797be674a37c1c83ee81081941ed0f": "v3",
    "4f26b9476d0c5033e04162c486074374": "v4",
}


def version_of(path: Path, weights: Mapping[str, Tensor], config: Any) -> Version:
    """Only the names and shapes of `weights` are read."""
    if any(name.startswith(FLOW_GROUPS) for name in weights):
        return _flow_version(path, config)
    if any(name.startswith(PRO_GROUPS) for name in weights):
        width = len(tensor_in(weights, "dec.conv_pre.weight", -1, -1, -1))
        return "v2ProPlus" if width > PRO_WIDTH else "v2Pro"
    phones = len(tensor_in(weights, "enc_p.text_embedding.weight", -1, -1))
    return "v1" if phones == V1_PHONES else "v2"


def _flow_version(path: Path, config: Any) -> FlowVersion:
    """From the header, the digest, the config, or else the names of the file and its folder."""
    with path.open("rb") as file:
        digest = hashlib.md5(file.read(DIGEST_BYTES), usedforsecurity=False).hexdigest()
    if known := HEADERS.get(version_header(path)) or DIGESTS.get(digest):
        return known
    sections = [config, config.get("model")] if isinstance(config, dict) else []
    stated = [section.get("version") for section in sections if isinstance(section, dict)]
    named = [word.lower() for word in NAMED.findall(f"{path.absolute().parent.name}/{path.stem}")]
    for evidence in (stated, named):
        if len(found := [version for version in FLOW_VERSIONS if version in evidence]) == 1:
            return found[0]
    raise LoadError(
        "Is this a v3 or a v4 model? They have the same tensors and different sample rates, and "
        "the file does not say. Add _v3 or _v4, not both, to the name of the file or its folder."
    )
