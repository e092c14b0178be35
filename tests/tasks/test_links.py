from reconcilers.task.phases import LogSource
from reconcilers.task.plugins.pod import plugin
from reconcilers.task.pod.links import links
from tests.tasks.paper import attempt

START_S = 1767225600
NOW = START_S + 90.5


def source(state=None):
    statuses = [
        {"name": "helper", "containerID": "containerd://other"},
        {"name": "main", "containerID": "containerd://abc", "state": state or {"running": {}}},
    ]
    metadata = {"name": "p", "uid": "u", "creationTimestamp": "2026-01-01T00:00:00Z"}
    pod = {
        "metadata": metadata,
        "spec": {"nodeName": "n"},
        "status": {"containerStatuses": statuses},
    }
    return LogSource(pod, "main")


def found(logs, spec=None, sources=None):
    one = attempt(spec or {}, plugin, settings={"logs": logs}, attempt=2)
    return links(sources or [source()], one, NOW)


def rendered(uri, **more):
    template = {"displayName": "Own", "templateUris": [uri]}
    (link,) = found({"kubernetesEnabled": False, "templates": [template]}, **more)
    return link.uri


def test_the_dashboard_is_linked_by_default():
    (link,) = found({"kubernetesUrl": "https://dash/"})
    assert link.name == "Kubernetes Logs (User)"
    assert link.uri == "https://dash/#!/log/team/p/pod?namespace=team"


def test_the_cloud_presets_name_the_container():
    logs = {"cloudwatchRegion": "r", "cloudwatchLogGroup": "g", "stackdriverProject": "x"}
    _, cloudwatch, stackdriver = found(logs)
    assert cloudwatch.uri.endswith("group=g;stream=var.log.containers.p_team_main-abc.log")
    assert stackdriver.uri.endswith("resource.labels.pod_name%3Dp")


def test_there_is_a_link_for_each_source_and_uri():
    template = {"displayName": "Own", "templateUris": ["a", "b"], "messageFormat": "csv"}
    sources = [LogSource({"metadata": {"name": "p"}}, "main", f" {n}") for n in (1, 2)]
    made = found({"kubernetesEnabled": False, "templates": [template]}, sources=sources)
    assert [link.to_json() for link in made] == [
        {"name": f"Own {n}", "uri": uri, "messageFormat": "csv"} for n in (1, 2) for uri in "ab"
    ]


def test_a_link_describes_the_primary_and_not_the_first_container():
    assert rendered("{{.containerName}}/{{ $CONTAINERID }}") == "main/abc"


def test_one_template_may_use_the_pod_and_the_task():
    uri = "{{.podUID}}/{{.nodeName}}/{{.taskID}}/{{.executionName}}/{{.taskRetryAttempt}}"
    assert rendered(uri) == "u/n/train/train/2"


def test_a_placeholder_with_no_value_stays():
    assert rendered("{{ .taskProject }}/{{.other}}") == "{{ .taskProject }}/{{.other}}"


def test_a_users_text_cannot_change_the_url():
    spec = {"identity": {"project": "a/b?c&d=e#f {{.podName}}"}}
    assert rendered("?q={{.taskProject}}", spec=spec) == (
        "?q=a%2Fb%3Fc%26d%3De%23f%20%7B%7B.podName%7D%7D"
    )


def test_the_finish_time_is_the_real_one_once_it_is_known():
    uri = "{{.podUnixStartTime}} {{.podRFC3339StartTime}} {{.podUnixFinishTime}}"
    assert rendered(uri) == f"{START_S} 2026-01-01T00:00:00Z {START_S + 90}"
    ended = source({"terminated": {"finishedAt": "2026-01-01T00:00:07Z"}})
    assert rendered("{{.podRFC3339FinishTime}}", sources=[ended]) == "2026-01-01T00:00:07Z"
