# One check in four parts. The Secret `rowproof` holds ROWPROOF_SOURCE and ROWPROOF_TARGET, and the claim
# `rowproof-reports` is an empty ReadWriteMany volume. When the Job has ended, the verdict is that of
#
#   rowproof report /reports/*.json
apiVersion: batch/v1
kind: Job
metadata:
  name: rowproof
spec:
  completionMode: Indexed
  completions: 4
  parallelism: 4
  backoffLimitPerIndex: 2
  # Status 1 is a verdict and 2 a fault in the set-up. Another try would change neither.
  podFailurePolicy:
    rules:
      - action: FailIndex
        onExitCodes: {containerName: rowproof, operator: In, values: [1, 2]}
  template:
    spec:
      restartPolicy: Never
      securityContext: {fsGroup: 65532, runAsNonRoot: true}
      containers:
        - name: rowproof
          image: rowproof:0.1.0
          args: [check, --part, "$(INDEX)/4", --format, json, --output, "/reports/$(INDEX).json", --log-format, json]
          env:
            - name: INDEX
              valueFrom:
                fieldRef:
                  fieldPath: metadata.annotations['batch.kubernetes.io/job-completion-index']
          envFrom:
            - secretRef: {name: rowproof}
          volumeMounts:
            - {name: reports, mountPath: /reports}
      volumes:
        - name: reports
          persistentVolumeClaim: {claimName: rowproof-reports}
