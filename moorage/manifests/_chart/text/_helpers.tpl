
{{/* The default of settings.appWrapper.allowedKinds. */}}
{{- define "moorage.defaultKinds" -}}
@@allowedKinds
{{- end }}

{{/* Each port, the setting that gives its address, and that setting's default. */}}
{{- define "moorage.defaultPorts" -}}
@@ports
{{- end }}

{{/* What follows from the values, as JSON. It fails for values that cannot work. */}}
{{- define "moorage.derived" }}
  {{- $settings := .Values.settings | default dict }}
  {{- $mode := $settings.mode | default "unified" }}
  {{- $name := eq $mode "runner" | ternary "@@runnerName" "@@name" }}
  {{- $spokes := ($settings.appWrapper).spokes }}
  {{- $role := $mode }}
  {{- if and $settings.multicluster (eq $mode "runner") }}
    {{- $role = "spoke" }}
  {{- else if and $settings.multicluster (eq $mode "dispatcher") }}
    {{- $role = empty $spokes | ternary "hub" "hubWithSpokes" }}
  {{- end }}

  {{- $spread := list }}
  {{- $own := dict "matchLabels" (dict "app.kubernetes.io/name" "@@name" "app.kubernetes.io/instance" $name) }}
  {{- range .Values.topologySpreadConstraints }}
    {{- $spread = append $spread (set (deepCopy .) "labelSelector" (.labelSelector | default $own)) }}
  {{- end }}

  {{- $derived := dict "mode" $mode "name" $name "role" $role "topologySpreadConstraints" $spread }}
  {{- $_ := set $derived "configMap" (printf "@@configMap-%s" (toJson $settings | sha256sum | trunc 10)) }}
  {{- $_ = set $derived "namespaces" ($settings.namespaces | default list | uniq | sortAlpha) }}
  {{- $_ = set $derived "leaseNamespace" ($settings.leaderElectionNamespace | default .Release.Namespace) }}
  {{- $_ = set $derived "savesLogs" (ne (toJson ($settings.logs).save) "false") }}
  {{- $_ = set $derived "hasOtherClusters" (or $spokes ((($settings.task).ray).remoteClusterConfig).enabled | empty | not) }}
  {{- include "moorage.deriveKinds" (list $settings $derived) }}
  {{- include "moorage.derivePorts" (list $settings $derived) }}
  {{- include "moorage.checkSettings" (list $settings $derived .Release.Namespace) }}
  {{- include "moorage.checkValues" (list .Values $derived) }}
  {{- include "moorage.checkRelease" (list . $derived) }}
  {{- toJson $derived }}
{{- end }}

{{/* Adds allowedKinds and quotedKinds. An empty list in the settings allows no kind. */}}
{{- define "moorage.deriveKinds" }}
  {{- $given := ((index . 0).appWrapper).allowedKinds }}
  {{- if kindIs "invalid" $given }}
    {{- $given = include "moorage.defaultKinds" . | fromYamlArray }}
  {{- end }}
  {{- $kinds := list }}
  {{- $quoted := list }}
  {{- range $given }}
    {{- $group := .group | default "" }}
    {{- if has $group (list @@ownGroups) }}
      {{- fail (printf "settings.appWrapper.allowedKinds: %s is Moorage's own and cannot be wrapped: remove it" .kind) }}
    {{- end }}
    {{- $kind := list .kind $group | compact | join "." }}
    {{- $plural := list .plural $group | compact | join "." }}
    {{- $kinds = append $kinds (dict "group" $group "plural" .plural "qualifiedKind" $kind "qualifiedPlural" $plural) }}
    {{- $quoted = append $quoted (quote $kind) }}
  {{- end }}
  {{- $_ := set (index . 1) "allowedKinds" $kinds }}
  {{- $_ = set (index . 1) "quotedKinds" $quoted }}
{{- end }}

{{/* Adds the ports that are not off, as the list ports and the mapping port, and what they imply. */}}
{{- define "moorage.derivePorts" }}
  {{- $settings := index . 0 }}
  {{- $derived := index . 1 }}
  {{- $ports := list }}
  {{- $port := dict }}
  {{- $keys := dict }}
  {{- range include "moorage.defaultPorts" . | fromYamlArray }}
    {{- $given := index $settings .key }}
    {{- $address := kindIs "invalid" $given | ternary .address (toString $given) }}
    {{- if not (or (has $address (list "" "0")) (and (eq .name "webhook") (eq $derived.mode "runner"))) }}
      {{- $number := splitList ":" $address | last | atoi }}
      {{- if not (and (regexMatch `@@addressPattern` $address) (gt $number 0) (lt $number 65536)) }}
        {{- fail (printf "settings.%s: nothing outside the pod could reach %q: write only a port, as in :8080, or 0 to turn it off" .key $address) }}
      {{- end }}
      {{- if hasKey $keys (toString $number) }}
        {{- fail (printf "settings.%s and %s both have the port %d: choose another" (get $keys (toString $number)) .key $number) }}
      {{- end }}
      {{- $_ := set $keys (toString $number) .key }}
      {{- $_ = set $port .name $number }}
      {{- $ports = append $ports (dict "name" .name "number" $number) }}
    {{- end }}
  {{- end }}
  {{- $_ := set $derived "ports" $ports }}
  {{- $_ = set $derived "port" $port }}
  {{- $_ = set $derived "setsWebhookAddress" (and (hasKey $port "webhook") (kindIs "invalid" $settings.webhookBindAddress)) }}
  {{- $_ = set $derived "metricsSecure" (and (hasKey $port "metrics") (ne (toJson $settings.metricsSecure) "false")) }}
{{- end }}

{{/* Refuses what values.schema.json cannot describe. */}}
{{- define "moorage.checkSettings" }}
  {{- $settings := index . 0 }}
  {{- $derived := index . 1 }}
  {{- if and $settings.multicluster (eq $derived.mode "unified") }}
    {{- fail "settings.multicluster needs a mode: dispatcher on the hub, or runner on a spoke" }}
  {{- end }}
  {{- if and ($settings.appWrapper).spokes (ne $derived.role "hubWithSpokes") }}
    {{- fail "settings.appWrapper.spokes is for a hub: set mode: dispatcher, and multicluster" }}
  {{- end }}
  {{- if and $settings.metricsCertPath (eq (toJson $settings.metricsSecure) "false") }}
    {{- fail "settings.metricsCertPath has no effect with metricsSecure: false: remove either" }}
  {{- end }}
  {{- range $plugin, $_ := ($settings.task).plugins }}
    {{- if not (has $plugin (list @@plugins)) }}
      {{- fail (printf "settings.task.plugins has %q, but this chart lacks that plugin's fields and rights. With the plugin installed, run `python -m moorage.manifests config`, and use the chart that it writes" $plugin) }}
    {{- end }}
  {{- end }}

  {{- $data := ($settings.task).data | default dict }}
  {{- $stored := dict "root" ($data.root | default "") }}
  {{- range $key, $value := $data.options }}
    {{- $_ := set $stored (print "options." $key) $value }}
  {{- end }}
  {{- range $key, $value := $stored }}
    {{- if or (regexMatch `@@secretOption` (trimPrefix "options." $key)) (regexMatch `@@urlWithSecret` $value) }}
      {{- fail (printf "settings.task.data.%s holds a credential, which would be readable in a ConfigMap. Take it out, and put it in the Secret %s/@@secret as the store's variable, such as AWS_SECRET_ACCESS_KEY. That Secret is the manager's environment." $key (index $ 2)) }}
    {{- end }}
  {{- end }}
{{- end }}

{{- define "moorage.checkValues" }}
  {{- $values := index . 0 }}
  {{- $derived := index . 1 }}
  {{- range $values.env }}
    {{- if hasPrefix "MOORAGE_" (toString .name) }}
      {{- fail (printf "env has %q, which the roles and ports would not follow: write it under settings" .name) }}
    {{- end }}
  {{- end }}
  {{- range list "app.kubernetes.io/name" "app.kubernetes.io/instance" }}
    {{- if hasKey ($values.podLabels | default dict) . }}
      {{- fail (printf "podLabels has %s, by which the Deployment selects its pods: remove it" .) }}
    {{- end }}
  {{- end }}
  {{- range $part, $given := $values.monitoring }}
    {{- if hasKey ($given.labels | default dict) "app.kubernetes.io/name" }}
      {{- fail (printf "monitoring.%s.labels has app.kubernetes.io/name, which the chart sets: remove it" $part) }}
    {{- end }}
  {{- end }}
  {{- range $values.volumes }}
    {{- if has .name (list "settings" "tmp" "clusters") }}
      {{- fail (printf "volumes has %s, which is the name of one of the chart's own: rename it" .name) }}
    {{- end }}
  {{- end }}
  {{- if and $values.besideDispatcher (ne $derived.mode "runner") }}
    {{- fail "besideDispatcher is for a runner: set settings.mode: runner, or remove it" }}
  {{- end }}
  {{- range $part, $given := $values.monitoring }}
    {{- if and $given.enabled $values.besideDispatcher }}
      {{- fail (printf "monitoring.%s covers the dispatcher and the runner alike: enable it only in the dispatcher's release" $part) }}
    {{- else if and $given.enabled (not $derived.port.metrics) }}
      {{- fail (printf "monitoring.%s needs the metrics that settings.metricsBindAddress turns off: remove either" $part) }}
    {{- end }}
  {{- end }}
  {{- if and ($values.monitoring.serviceMonitor).tlsConfig (not $derived.metricsSecure) }}
    {{- fail "monitoring.serviceMonitor.tlsConfig has no effect without HTTPS: remove it, or settings.metricsSecure: false" }}
  {{- end }}
{{- end }}

{{/* These read the cluster, so they stop an install or an upgrade, but not `helm template`. */}}
{{- define "moorage.checkRelease" }}
  {{- $namespace := (index . 0).Release.Namespace }}
  {{- $image := (index . 0).Values.image }}
  {{- $name := (index . 1).name }}
  {{- if and (eq $namespace "default") (lookup "v1" "Namespace" "" $namespace) }}
    {{- fail "the release is in the namespace default, where everyone who can create pods would have the manager's rights: pass -n moorage-system --create-namespace" }}
  {{- end }}
  {{- if eq $image "@@image" }}
    {{- range dig "spec" "template" "spec" "containers" list (lookup "apps/v1" "Deployment" $namespace $name) }}
      {{- if and (eq .name "manager") (ne .image $image) }}
        {{- fail (printf "image is not set, so the Deployment %s/%s would go from %s to the default, which no registry has. Helm forgets the release's values when you pass any: pass them all, or add --reset-then-reuse-values" $namespace $name .image) }}
      {{- end }}
    {{- end }}
  {{- end }}
{{- end }}
