# Verifies three shards. Afterwards, in a clone with the volume mounted:
#
#     sealrun merge --out /shared/merged /shared/evidence
#
# The image needs git, sealrun and the project's packages. The volume holds the golden store too.
apiVersion: batch/v1
kind: Job
metadata:
  name: sealrun
spec:
  completionMode: Indexed
  completions: 3
  parallelism: 3
  # There is no retry until green, and one shard's failure does not stop the others.
  backoffLimitPerIndex: 0
  template:
    spec:
      restartPolicy: Never
      containers:
        - name: verify
          image: YOUR-IMAGE
          env:
            - { name: REPOSITORY, value: YOUR-REPOSITORY }
            - { name: COMMIT, value: YOUR-COMMIT }
            - { name: SEALRUN_HOME, value: /state }
            - { name: SEALRUN_STORE, value: /shared/store }
          command:
            - sh
            - -ec
            - |
              git clone --quiet "$REPOSITORY" /work
              cd /work
              git checkout --quiet "$COMMIT"
              sealrun verify --profile gpu --shard auto/3 --out "/shared/evidence/$JOB_COMPLETION_INDEX"
          # The default profiles deny namespaces. If these are not allowed, set `isolation =
          # "guarded"` in the profile.
          securityContext:
            seccompProfile: { type: Unconfined }
            appArmorProfile: { type: Unconfined }
          resources:
            limits: { nvidia.com/gpu: 1 }
          volumeMounts:
            - { name: shared, mountPath: /shared }
            - { name: state, mountPath: /state }
      volumes:
        - { name: shared, persistentVolumeClaim: { claimName: sealrun } }
        - { name: state, emptyDir: {} }
