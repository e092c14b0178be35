# Three pods that are admitted together or not at all.
apiVersion: workload.codeflare.dev/v1beta1
kind: AppWrapper
metadata:
  name: gang
spec:
  priority: 1
  schedulingSpec:
    minAvailable: 3
  resources:
    GenericItems:
    - custompodresources:
      - replicas: 3
        requests: {cpu: 750m, memory: 64Mi}
      generictemplate:
        apiVersion: batch/v1
        kind: Job
        metadata:
          name: gang
        spec:
          parallelism: 3
          completions: 3
          template:
            spec:
              restartPolicy: Never
              containers:
              - name: work
                image: busybox:1.37
                command: [sh, -c, 'echo "$HOSTNAME is working"; sleep 9; echo done']
                resources:
                  requests: {cpu: 750m, memory: 64Mi}
