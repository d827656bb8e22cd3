"""Pairwise masks, which cancel in a sum over all ranks and in no smaller one.

Neighbours on a ring agree on a key by X25519. One adds its AES-CTR stream and the other subtracts
it, modulo 2**64. The ring stays connected without any one rank, so no rank can unmask another.
"""

import hashlib
from collections.abc import Sequence

import numpy as np
from cryptography.hazmat.primitives.asymmetric.x25519 import X25519PrivateKey, X25519PublicKey
from cryptography.hazmat.primitives.ciphers import Cipher, algorithms, modes
from cryptography.hazmat.primitives.hashes import SHA256
from cryptography.hazmat.primitives.kdf.hkdf import HKDF

from distreg.arrays import Floats
from distreg.network.digits import Words

WORD = np.dtype("<i8")


def neighbours(rank: int, size: int) -> set[int]:
    """Return the nearest ranks on either side, about log2(size) in all."""
    reach = max(1, size.bit_length() // 2)
    return {(rank + step) % size for step in range(-reach, reach + 1)} - {rank}


class Masks:
    """One rank's keys for one job."""

    def __init__(self, rank: int) -> None:
        self._rank, self._private = rank, X25519PrivateKey.generate()
        self.public_key: bytes = self._private.public_key().public_bytes_raw()
        self._shared: dict[int, algorithms.AES] = {}
        self._scrambler: algorithms.AES | None = None

    def agree(self, public_keys: Sequence[bytes]) -> None:
        for other in neighbours(self._rank, len(public_keys)):
            secret = self._private.exchange(X25519PublicKey.from_public_bytes(public_keys[other]))
            key = HKDF(SHA256(), length=32, salt=None, info=b"distreg masks").derive(secret)
            self._shared[other] = algorithms.AES(key)

    def hide(self, words: Words, turn: int, block: int) -> None:
        """Mask in place. No pair of `turn` and `block` may be used twice."""
        nonce = turn.to_bytes(6) + block.to_bytes(5) + bytes(5)  # the zeros are the counter
        zeros = bytes(words.nbytes)
        for other, key in self._shared.items():
            stream = np.frombuffer(Cipher(key, modes.CTR(nonce)).encryptor().update(zeros), WORD)
            (np.add if self._rank < other else np.subtract)(words, stream, out=words)

    def scramble(self, values: Floats, label: int) -> Words:
        """Return a word for each value that looks random to other ranks, but is equal for equals.

        The key is a digest of the first values, which no other rank sees, so a rerun gives the
        same words. ECB is AES as a keyed function of one block; nothing is encrypted with it.
        """
        if self._scrambler is None:
            self._scrambler = algorithms.AES(hashlib.sha256(values.tobytes()).digest())
        blocks = np.empty((len(values), 2))
        blocks[:, 0], blocks[:, 1] = values, label
        scrambled = Cipher(self._scrambler, modes.ECB()).encryptor().update(blocks.data.cast("B"))
        return np.frombuffer(scrambled, WORD)[::2]
