"""Making botocore's clients would take a tenth of the tests' time, so simulated accounts share them."""

import os
from unittest.mock import patch

from botocore.credentials import Credentials
from botocore.session import Session

_create_client = Session.create_client
_made = {}


def _shared(session, service_name, *, config=None, **options):
    credentials = session.get_credentials()
    if type(credentials) is not Credentials or "AWS_ENDPOINT_URL" in os.environ:
        return _create_client(session, service_name, config=config, **options)
    settings = config._user_provided_options if config else {}
    key = repr((service_name, credentials.access_key, session.get_config_variable("region"), settings, options))
    if key not in _made:
        _made[key] = _create_client(session, service_name, config=config, **options)
    return _made[key]


def shared_clients():
    return patch.object(Session, "create_client", _shared)
