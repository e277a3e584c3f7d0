"""Verifies a Countersign certificate as docs/evidence-formats.md specifies, with no shared code.

Usage: python3 verify_certificate.py CERTIFICATE --public-key FILE [--allowed-signers FILE]

Needs `cryptography`, `msgpack` and, for signed answers, OpenSSH's `ssh-keygen`.
Exits with 0 if the certificate is valid, with 1 if it is not, and with 2 if it cannot be checked.
"""

import argparse
import json
import re
import subprocess
import sys
import tempfile
from base64 import b64decode
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from decimal import Decimal
from hashlib import sha256
from pathlib import Path
from typing import Any

import msgpack  # type: ignore[import-untyped]
from cryptography.exceptions import InvalidSignature
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PublicKey

JsonObject = dict[str, Any]

FORMAT = "countersign-certificate-v1"
MAX_CERTIFICATE_BYTES = 32 << 20
LEAF_HEADER_BYTES = 44
MAX_ELEMENT_COUNT = 10
COUNTER_PATTERN = re.compile(r'(W/)?("?)[0-9]{1,8}\2')
STATUS_BY_OUTCOME = {"Allowed": "granted", "Denied": "denied", "Deferred": "deferred"}
STATUS_BY_EVENT = {
    **dict.fromkeys(
        ("proposed", "answered", "resumed", "claimed", "found", "caller-reported"), "running"
    ),
    **{event: event for event in ("declined", "withdrawn", "expired", "rejected", "replaced")},
    "joined": "replaced",
    "ambiguous": "unknown",
}


@dataclass(frozen=True)
class Receipt:
    at: str
    request_id: str
    event: str
    elements: list[Any]
    salted: bool


def require(condition: object, message: str) -> None:
    if not condition:
        raise ValueError(message)


def build_object(members: list[tuple[str, Any]]) -> JsonObject:
    require(len(dict(members)) == len(members), "a JSON object has a duplicate key")
    return dict(members)


def format_float(number: float) -> str:
    """Serialize `number` as ECMAScript does, which RFC 8785 requires."""
    decimal = Decimal(repr(number)).normalize()
    require(decimal.is_finite(), f"{number} is not a finite number")
    if number == 0:
        return "0"
    return format(decimal, "f" if -7 < decimal.adjusted() < 21 else "e")


def canonicalize_json(value: Any) -> bytes:
    """Return the RFC 8785 form of `value`, in which an integer keeps all of its digits."""
    if isinstance(value, dict):
        keys = sorted(value, key=lambda key: key.encode("utf-16-be"))
        members = (canonicalize_json(key) + b":" + canonicalize_json(value[key]) for key in keys)
        return b"{" + b",".join(members) + b"}"
    if isinstance(value, list):
        return b"[" + b",".join(map(canonicalize_json, value)) + b"]"
    if isinstance(value, float):
        return format_float(value).encode()
    return json.dumps(value, ensure_ascii=False).encode()


def compute_digest(content: JsonObject) -> bytes:
    canonicalization, arguments = content["canonicalization"], content["arguments"]
    rule, tool = canonicalization["rule"], content["tool"]
    if rule == "case-note-v1":
        kind, text = arguments[canonicalization["kind"]], arguments[canonicalization["text"]]
        return sha256(f"{rule}\n{kind}\n{text}".encode()).digest()
    require(rule == "json-v1", f"unknown canonicalization rule {rule!r}")
    action = [tool, arguments["action"]] if "action" in arguments else tool
    return sha256(canonicalize_json({**arguments, "action": action})).digest()


def compute_commitment(content: JsonObject, salt: bytes) -> bytes:
    fields = (b"content-v1", salt, sha256(canonicalize_json(content)).digest())
    return sha256(b"".join(len(field).to_bytes(8) + field for field in fields)).digest()


def parse_verifier_key(text: str) -> tuple[str, bytes, Ed25519PublicKey]:
    """Return the origin, key id and public key of a C2SP signed-note verifier key."""
    origin, key_id, encoded = text.strip().split("+", 2)
    key = b64decode(encoded, validate=True)
    require(key[:1] == b"\x01", "the public key's type is not Ed25519")
    require(sha256(f"{origin}\n".encode() + key).hexdigest()[:8] == key_id, "incorrect key id")
    return origin, bytes.fromhex(key_id), Ed25519PublicKey.from_public_bytes(key[1:])


def verify_checkpoint(note: str, verifier_key: str) -> tuple[int, bytes]:
    """Return the tree size and root hash of `note`, which `verifier_key` must have signed."""
    origin, key_id, public_key = parse_verifier_key(verifier_key)
    body, signature_lines = note.split("\n\n")
    note_origin, tree_size, root_hash = body.split("\n")
    require(note_origin == origin, f"the checkpoint's origin is not {origin!r}")
    for line in signature_lines.splitlines():
        dash, name, encoded = line.split(" ")
        signature = b64decode(encoded, validate=True)
        if (dash, name, signature[:4]) == ("\N{EM DASH}", origin, key_id):
            public_key.verify(signature[4:], f"{body}\n".encode())
            return int(tree_size), b64decode(root_hash, validate=True)
    raise ValueError("the checkpoint has no signature by the public key")


def compute_root_hash(leaf: bytes, index: int, tree_size: int, proof: list[bytes]) -> bytes:
    """Return the root hash that the RFC 6962 inclusion `proof` of leaf `index` gives."""
    if tree_size == 1:
        require(not proof, "an inclusion proof has too many hashes")
        return sha256(b"\x00" + leaf).digest()
    require(proof, "an inclusion proof has too few hashes")
    left_size = 1 << ((tree_size - 1).bit_length() - 1)
    if index < left_size:
        children = compute_root_hash(leaf, index, left_size, proof[:-1]) + proof[-1]
    else:
        right_size = tree_size - left_size
        children = proof[-1] + compute_root_hash(leaf, index - left_size, right_size, proof[:-1])
    return sha256(b"\x01" + children).digest()


def pad_elements(array: list[Any]) -> list[Any]:
    """Append nil to `array` for any trailing elements that its writer omitted."""
    return [*array, *[None] * MAX_ELEMENT_COUNT]


def verify_receipts(entries: list[JsonObject], tree_size: int, root_hash: bytes) -> list[Receipt]:
    """Check each entry's order and inclusion proof, and return the decoded receipts."""
    receipts, previous_sequence = [], 0
    for entry in entries:
        require(entry.keys() == {"sequence", "leaf", "proof"}, "incorrect members in `receipts`")
        leaf = b64decode(entry["leaf"], validate=True)
        sequence = int.from_bytes(leaf[:8])
        require(sequence == entry["sequence"], f"leaf {sequence} has an incorrect `sequence`")
        require(previous_sequence < sequence <= tree_size, f"sequence {sequence} is out of order")
        previous_sequence = sequence
        proof = [bytes.fromhex(node) for node in entry["proof"]]
        computed_root = compute_root_hash(leaf, sequence - 1, tree_size, proof)
        require(computed_root == root_hash, f"receipt {sequence} has an invalid inclusion proof")
        at, request_id, _, event, salted, *_ = pad_elements(
            msgpack.unpackb(leaf[LEAF_HEADER_BYTES:])
        )
        time = datetime.fromtimestamp(0, UTC) + timedelta(milliseconds=int.from_bytes(at))
        timestamp = time.isoformat(timespec="milliseconds").replace("+00:00", "Z")
        name, *elements = pad_elements(event)
        receipts.append(Receipt(timestamp, f"req-{request_id.hex()}", name, elements, bool(salted)))
    return receipts


def get_content_hash(receipt: Receipt) -> Any:
    """Return the receipt's content commitment or digest, or None if it has neither."""
    match receipt.event, receipt.elements:
        case ("proposed" | "answered", [_, _, _, _, content_hash, *_]):
            return content_hash
        case ("carried-over", [_, content_hash, *_]):
            return content_hash
        case ("decided", [_, [_, _, _, content_hash, *_], *_]):
            return content_hash
    return None


def derive_proposal(receipt: Receipt) -> JsonObject:
    require(receipt.event in ("proposed", "carried-over"), "the first receipt is not a proposal")
    person, channel, agent, *_ = pad_elements(receipt.elements[0])
    return {
        "at": receipt.at,
        "person": person,
        "agent": agent,
        "channel": channel,
        "edited": receipt.event == "proposed" and receipt.elements[9] is not None,
        "carriedOver": receipt.event == "carried-over",
    }


def derive_decision(receipt: Receipt) -> JsonObject:
    (decision_id, outcome, reason_code, *_), basis, *_ = receipt.elements
    return {
        "at": receipt.at,
        "decisionId": f"dec-{decision_id.hex()}",
        "outcome": outcome,
        "reasonCode": reason_code,
        "policy": basis and {"id": basis[0], "version": basis[1], "hash": basis[2].hex()},
        "answers": [f"ack-{answer.hex()}" for answer in pad_elements(basis or [])[8] or []],
    }


def derive_answer(receipt: Receipt, receipts: list[Receipt], commitment: bytes) -> JsonObject:
    acknowledgment_id, reviewer, need, _, _, _, on_behalf_of, signature, *_ = receipt.elements
    stale_ids = [other.elements[0] for other in receipts if other.event == "stale"]
    message = None
    if signature is not None:
        subjects = [
            other.elements[5]
            for other in receipts
            if other.event == "challenged" and other.elements[0] == acknowledgment_id
        ]
        require(subjects, f"ack-{acknowledgment_id.hex()} has no `challenged` receipt")
        message = (
            f"countersign answer v1\nrequest {receipt.request_id}\n"
            f"acknowledgment ack-{acknowledgment_id.hex()}\nneed {need}\n"
            f"content {commitment.hex()}\nsubject {subjects[0].hex()}\nreviewer {reviewer}\n"
        )
    return {
        "at": receipt.at,
        "acknowledgmentId": f"ack-{acknowledgment_id.hex()}",
        "reviewer": reviewer,
        "onBehalfOf": on_behalf_of,
        "need": need,
        "stale": acknowledgment_id in stale_ids,
        "message": message,
        "signature": signature,
    }


def derive_result(receipts: list[Receipt]) -> JsonObject:
    result: JsonObject = {}
    previous_reporter = None
    for receipt in receipts:
        status, by, effect = STATUS_BY_EVENT.get(receipt.event), previous_reporter, None
        previous_reporter = None
        match receipt.event, receipt.elements:
            case ("decided", [decision, *_]):
                status, by = STATUS_BY_OUTCOME.get(decision[1], "pending"), None
            case ("completed", [execution_id, observed, version, *_]):
                status = "errored" if observed == "errored" else "executed"
                is_counter = isinstance(version, str) and COUNTER_PATTERN.fullmatch(version)
                effect = {
                    "executionId": f"exec-{execution_id.hex()}",
                    "observed": observed,
                    "version": version if is_counter else None,
                }
            case ("failed-no-write", [_, _, retried, *_]):
                status = "running" if retried else "failed"
            case ("carried-over", [_, _, carried_status, *_]):
                status = carried_status
            case ("found" | "caller-reported", [_, reporter, *_]):
                by = previous_reporter = reporter
            case ("declined" | "withdrawn" | "replaced", [principal, *_]):
                by = principal
        if status:
            result = {"at": receipt.at, "status": status, "by": by, "effect": effect}
            if receipt.event == "carried-over":
                result["carriedOver"] = True
    return result


def verify_answer(answer: JsonObject, allowed_signers: Path | None) -> None:
    """Check the answer's SSHSIG. With `allowed_signers`, require one by the reviewer's key."""
    acknowledgment_id = answer["acknowledgmentId"]
    if answer["signature"] is None:
        require(allowed_signers is None, f"{acknowledgment_id} is not signed")
        return
    options = ["check-novalidate"]
    if allowed_signers:
        options = ["verify", "-f", str(allowed_signers), "-I", answer["reviewer"]]
    with tempfile.TemporaryDirectory() as directory:
        signature_path = Path(directory, "answer.sig")
        signature_path.write_text(answer["signature"])
        process = subprocess.run(
            ["ssh-keygen", "-Y", *options, "-n", "countersign", "-s", str(signature_path)],
            input=answer["message"].encode(),
            capture_output=True,
            check=False,
        )
    require(process.returncode == 0, f"ssh-keygen rejects the signature of {acknowledgment_id}")


def verify_certificate(data: bytes, verifier_key: str, allowed_signers: Path | None) -> JsonObject:
    """Return the certificate that `data` encodes. Raises if it is invalid."""
    require(len(data) <= MAX_CERTIFICATE_BYTES, "the certificate is larger than 32 MiB")
    certificate: JsonObject = json.loads(data.decode(), object_pairs_hook=build_object)
    signature = b64decode(certificate.pop("signature"), validate=True)
    _, _, public_key = parse_verifier_key(verifier_key)
    public_key.verify(signature, f"{FORMAT}\n".encode() + canonicalize_json(certificate))
    tree_size, root_hash = verify_checkpoint(certificate["checkpoint"], verifier_key)
    receipts = verify_receipts(certificate["receipts"], tree_size, root_hash)

    content, salt = certificate["content"], certificate["salt"]
    is_salted = any(receipt.salted for receipt in receipts)
    require(salt is not None or not is_salted, "`salt` is null, but a receipt is salted")
    digest = compute_digest(content)
    commitment = compute_commitment(content, bytes.fromhex(salt or ""))
    for receipt in receipts:
        require(receipt.request_id == certificate["requestId"], "a receipt has another `requestId`")
        expected_hash = commitment if receipt.salted else digest
        require(
            get_content_hash(receipt) in (None, expected_hash),
            f"a `{receipt.event}` receipt does not match `content`",
        )

    expected = {
        **{name: certificate[name] for name in ("requestId", "content", "checkpoint", "receipts")},
        "format": FORMAT,
        "salt": salt if is_salted else None,
        "digest": digest.hex(),
        "proposal": derive_proposal(receipts[0]),
        "decisions": [derive_decision(item) for item in receipts if item.event == "decided"],
        "answers": [
            derive_answer(item, receipts, commitment)
            for item in receipts
            if item.event == "answered"
        ],
        "result": derive_result(receipts),
    }
    require(certificate.keys() == expected.keys(), "the certificate has incorrect members")
    for name, value in expected.items():
        require(
            canonicalize_json(certificate[name]) == canonicalize_json(value),
            f"`{name}` is {certificate[name]!a}, expected {value!a}",
        )
    for answer in certificate["answers"]:
        verify_answer(answer, None if answer["stale"] else allowed_signers)
    return certificate


def main() -> int:
    parser = argparse.ArgumentParser(description="Verify a Countersign certificate.")
    parser.add_argument("certificate", type=Path)
    parser.add_argument("--public-key", type=Path, required=True)
    parser.add_argument("--allowed-signers", type=Path)
    options = parser.parse_args()
    try:
        certificate = verify_certificate(
            options.certificate.read_bytes(),
            options.public_key.read_text(),
            options.allowed_signers and options.allowed_signers.resolve(strict=True),
        )
    except OSError as error:
        print(f"cannot verify: {error}", file=sys.stderr)
        return 2
    except InvalidSignature:
        print("invalid: a signature does not match the log's public key", file=sys.stderr)
        return 1
    except (ValueError, LookupError, TypeError, AttributeError, RecursionError) as error:
        print(f"invalid: {type(error).__name__}: {error}", file=sys.stderr)
        return 1
    # ASCII escapes expose hidden characters and terminal control sequences.
    names = ("requestId", "content", "proposal", "decisions", "answers", "result")
    print(json.dumps({name: certificate[name] for name in names}, indent=2))
    return 0


if __name__ == "__main__":
    sys.exit(main())
