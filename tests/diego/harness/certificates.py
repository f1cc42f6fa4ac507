import ssl

import trustme


class Certificates:
    """An authority, and one certificate that serves every party as both server and client."""

    def __init__(self, directory):
        self.ca, self.cert, self.key = (str(directory / name) for name in ("ca", "cert", "key"))
        authority = trustme.CA(key_type=trustme.KeyType.RSA)
        leaf = authority.issue_cert("127.0.0.1", key_type=trustme.KeyType.RSA)
        authority.cert_pem.write_to_path(self.ca)
        leaf.cert_chain_pems[0].write_to_path(self.cert)
        leaf.private_key_pem.write_to_path(self.key)

    def keys(self, ca, cert, key):
        """The three files, under the names that some configuration gives them."""
        return {ca: self.ca, cert: self.cert, key: self.key}

    def client_context(self, identity):
        """Trusts this authority, and shows the certificate of `identity`, if there is one."""
        context = ssl.create_default_context(cafile=self.ca)
        if identity:
            context.load_cert_chain(identity.cert, identity.key)
        return context
