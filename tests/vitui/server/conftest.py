import pytest

from tests.vitui.server.upload_client import UploadClient
from vitui.server import sessions


@pytest.fixture
def create_client(monkeypatch):
    """Return a function that creates an `UploadClient` whose session the route can find."""

    def create_registered_client():
        client = UploadClient()
        monkeypatch.setitem(sessions._sessions_by_id, client.session.session_id, client.session)
        return client

    return create_registered_client


@pytest.fixture
def client(create_client):
    """Return a client that has sent its empty manifest."""
    upload_client = create_client()
    upload_client.sync_manifest()
    return upload_client
