"""A program that prints a new RSA key and then its public half, in PEM.

Making a key takes up to a second, and `cryptography` does not promise to let other threads run
meanwhile. So it gets a process of its own.
"""

import sys

from cryptography.hazmat.primitives import serialization
from cryptography.hazmat.primitives.asymmetric import rsa

if __name__ == "__main__":
    key, pem = rsa.generate_private_key(65537, 2048), serialization.Encoding.PEM
    pkcs1 = serialization.PrivateFormat.TraditionalOpenSSL
    sys.stdout.buffer.write(
        key.private_bytes(pem, pkcs1, serialization.NoEncryption())
        + key.public_key().public_bytes(pem, serialization.PublicFormat.SubjectPublicKeyInfo)
    )
