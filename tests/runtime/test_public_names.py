"""These names are promised for good. Adding one is a decision, and removing one breaks users."""

import importlib

import pytest

PUBLIC = {
    "controller": """Backoff Client Cluster Column Condition Connection Context Controller Event
        Informer Json Key Kind LeaderElection Manager Model ObjectMeta OwnerReference Owns Quantity
        Resource Result ScaleSubresource
        SecureMetrics Selector TerminalError Time Watch finalizer""",
    "controller.errors": """AlreadyExists ApiError BadRequest ConfigError Conflict DecodeError Error
        Expired Forbidden Invalid LeadershipLost NotFound NotWatched OwnershipError ServerError
        StartupError StreamError TerminalError TooManyRequests TransportError Unauthorized
        UnknownKind""",
    "controller.logs": "configure printable",
    "controller.manifests": """ELECT READ RECORD REVIEW WRITE Permission Rule allow cluster_role
        crd for_webhooks to_yaml""",
    "controller.meta": """controller_of find_condition is_controlled_by owner_reference
        set_condition set_owner""",
    "controller.predicates": """all_of annotations_changed any_of generation_changed has_labels
        labels_changed not_ resource_version_changed""",
    "controller.types": """AnyKind AnyObject ExecOutput ExecProcess ExecResult GeneratedModel Labels
        PortForward Predicate Recorder""",
    "controller.testing": """FakeContext Fault Node RecordedEvent Relay Request Sandbox
        SandboxError eventually fake_context fake_request""",
    "controller.webhooks": """AdmissionRequest AdmissionWebhook Conversion Denied MutatingWebhook
        User ValidatingWebhook WebhookServer""",
}


@pytest.mark.parametrize("name", PUBLIC)
def test_a_module_exports_exactly_what_is_promised(name):
    module = importlib.import_module(name)
    assert sorted(module.__all__) == sorted(PUBLIC[name].split())
    assert all(hasattr(module, each) for each in module.__all__)
