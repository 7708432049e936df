"""An HTML document that carries its own signature.

The SHA-256 of the document's body is sealed in an entry of the log. The file is that body followed
by a signature block, which is made from the entry's proof alone. So `offline` can make the block
again and compare, and no byte of the file can change unnoticed. The block is a stored format.
"""

import hashlib
from typing import Any

import msgspec
from markupsafe import Markup

from skewlight.audit import entries
from skewlight.audit.sealing.keys import Keys
from skewlight.audit.sealing.proofs import notarise
from skewlight.audit.sealing.prover import Proof
from skewlight.schema.errors import SkewlightError
from skewlight.store.database import Database

#: A signed document begins with this.
DOCTYPE = b"<!doctype html>"
#: Text in the body is escaped, so it cannot hold this.
_BLOCK_START = b"<!-- skewlight signature 1 "
_PROOF_END = b" -->\n"
_VISIBLE_BLOCK = Markup("""\
<section id="signature">
<h3>Signature</h3>
<dl>
<dt>SHA-256 of all that is above</dt><dd><code>{digest}</code></dd>
<dt>Sealed in</dt><dd>Entry {entry} of the log <code>{checkpoint.log}</code></dd>
<dt>Root of batch {checkpoint.number}</dt><dd><code>{checkpoint.root}</code></dd>
<dt>Signed</dt><dd>{checkpoint.time}, by the Ed25519 key <code>{checkpoint.key}</code></dd>
<dt>Signature</dt><dd><code>{checkpoint.signature}</code></dd>
</dl>
</section>
</main>
</body>
</html>
""")


def sign(
    database: Database, keys: Keys, kind: entries.Kind, actor: str, facts: dict[str, Any], body: str
) -> bytes:
    """Log the document and return its file. `body` is a page that stops inside its `main`."""
    encoded = body.encode()
    facts = facts | {"digest": digest_of(encoded)}
    entry_id, proof = notarise(database, keys, kind, actor, facts)
    if proof is None:
        raise SkewlightError(
            "The document cannot be signed: no monitor is sealing, and the key in "
            f"{keys.folder} is missing or does not fit. Start a monitor, or give --keys."
        )
    return encoded + signature_block(proof, entry_id, facts["digest"])


def digest_of(body: bytes) -> str:
    return hashlib.sha256(body).hexdigest()


def signature_block(proof: Proof, entry_id: int, digest: str) -> bytes:
    """The end of the file. The entry has no note, so the proof goes without its opening."""
    encoded_proof = msgspec.json.encode(msgspec.structs.replace(proof, opening=None))
    visible = _VISIBLE_BLOCK.format(digest=digest, entry=entry_id, checkpoint=proof.checkpoint)
    return _BLOCK_START + encoded_proof + _PROOF_END + visible.encode()


def split(document: bytes) -> tuple[bytes, Proof]:
    """Return a file's body and its proof, unchecked. Raises ValueError if it has no proof."""
    body, _, block = document.partition(_BLOCK_START)
    return body, msgspec.json.decode(block.partition(_PROOF_END)[0], type=Proof)
