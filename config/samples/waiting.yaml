# Two more pods. On a cluster with 4 CPUs they wait until gang.yaml has ended.
apiVersion: workload.codeflare.dev/v1beta1
kind: AppWrapper
metadata:
  name: waiting
spec:
  priority: 0
  schedulingSpec:
    minAvailable: 2
  resources:
    GenericItems:
    - custompodresources:
      - replicas: 2
        requests: {cpu: 1, memory: 64Mi}
      generictemplate:
        apiVersion: batch/v1
        kind: Job
        metadata:
          name: waiting
        spec:
          parallelism: 2
          completions: 2
          template:
            spec:
              restartPolicy: Never
              containers:
              - name: work
                image: busybox:1.37
                command: [sh, -c, 'echo "$HOSTNAME is working"; sleep 4; echo done']
                resources:
                  requests: {cpu: 1, memory: 64Mi}
