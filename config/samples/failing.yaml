# A pod that always fails. It is requeued once, and then the AppWrapper is Failed.
apiVersion: workload.codeflare.dev/v1beta1
kind: AppWrapper
metadata:
  name: failing
spec:
  schedulingSpec:
    minAvailable: 1
    requeuing:
      maxNumRequeuings: 1
      pauseTimeInSeconds: 4
  resources:
    GenericItems:
    - custompodresources:
      - replicas: 1
        requests: {cpu: 250m, memory: 64Mi}
      generictemplate:
        apiVersion: v1
        kind: Pod
        metadata:
          name: loader
        spec:
          restartPolicy: Never
          containers:
          - name: work
            image: busybox:1.37
            command: [sh, -c, 'sleep 3; echo "cannot open the data set" >&2; exit 1']
            resources:
              requests: {cpu: 250m, memory: 64Mi}
