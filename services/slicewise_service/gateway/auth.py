"""API key authentication."""

import hmac
from collections.abc import Mapping

from slicewise_service.errors import AuthenticationError
from slicewise_service.settings import DEFAULT_TENANT


class Authenticator:
    def __init__(self, tenant_by_key: Mapping[str, str]) -> None:
        self._credentials = [(key.encode(), tenant) for key, tenant in tenant_by_key.items()]

    def authenticate_tenant(self, authorization: str | None) -> str:
        """Return the tenant of an Authorization header, or the default tenant if no keys are set.

        Raises:
            AuthenticationError: If the header is not "Bearer" followed by a configured key.
        """
        if not self._credentials:
            return DEFAULT_TENANT
        scheme, _, token = (authorization or "").partition(" ")
        provided_key = token.strip().encode()
        # Every key is compared, in constant time, so that timing reveals nothing about them.
        tenants = [
            name for key, name in self._credentials if hmac.compare_digest(key, provided_key)
        ]
        if scheme.lower() != "bearer" or not tenants:
            reason = "must be 'Bearer' and a valid API key"
            raise AuthenticationError.for_field("Authorization", reason)
        return tenants[0]
