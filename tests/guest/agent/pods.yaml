# The pods of the differential test. differential.rs explains the annotations.
apiVersion: v1
kind: List
items:
  - {apiVersion: v1, kind: ServiceAccount, metadata: {name: default}}
  - {apiVersion: v1, kind: ConfigMap, metadata: {name: settings}, data: {colour: blue, size: "9"}, binaryData: {raw: AAE=}}
  - {apiVersion: v1, kind: Secret, metadata: {name: keys}, stringData: {door: open}}
  - {apiVersion: v1, kind: Service, metadata: {name: shop-db}, spec: {clusterIP: 10.96.0.20, ports: [{name: sql, port: 5432}]}}

  - &pod
    apiVersion: v1
    kind: Pod
    metadata: {name: plain, annotations: {until: "ready:true"}}
    spec: &spec
      nodeName: guest
      terminationGracePeriodSeconds: 3
      containers:
        - &main {name: main, image: "localhost/busybox:test"}

  - <<: *pod
    metadata: {name: succeeds, annotations: {until: "phase:Succeeded"}}
    spec: &once
      <<: *spec
      restartPolicy: Never
      containers: [{<<: *main, command: [sh, -c, "printf farewell >/dev/termination-log"]}]

  - <<: *pod
    metadata: {name: fails, annotations: {until: "phase:Failed"}}
    spec:
      <<: *once
      containers: [{<<: *main, command: [sh, -c, "echo woe; exit 3"], terminationMessagePolicy: FallbackToLogsOnError}]

  - <<: *pod
    metadata: {name: crashes, annotations: {until: CrashLoopBackOff}}
    spec: {<<: *spec, containers: [{<<: *main, command: ["false"]}]}

  - <<: *pod
    metadata: {name: recovers, annotations: {until: "phase:Succeeded"}}
    spec:
      <<: *spec
      restartPolicy: OnFailure
      volumes: &scratch [{name: scratch, emptyDir: {}}]
      containers:
        - <<: *main
          command: [sh, -c, "test -e /scratch/tried || { touch /scratch/tried; exit 1; }"]
          volumeMounts: [{name: scratch, mountPath: /scratch, subPath: part}]

  - <<: *pod
    metadata: {name: bad-command, annotations: {until: "phase:Failed"}}
    spec: {<<: *once, containers: [{<<: *main, command: [nonesuch]}]}

  - <<: *pod
    metadata: {name: no-image, annotations: {until: ImagePullBackOff}}
    spec: {<<: *spec, containers: [{name: main, image: "localhost:1/none:1"}]}

  - <<: *pod
    metadata: {name: cannot-start, annotations: {until: "ErrImageNeverPull InvalidImageName nonesuch absent colour runAsNonRoot"}}
    spec:
      <<: *spec
      containers:
        - {name: never, image: "localhost/none:1", imagePullPolicy: Never}
        - {name: slip, image: "localhost/None:1"}
        - {<<: *main, name: no-map, envFrom: [{configMapRef: {name: nonesuch}}]}
        - {<<: *main, name: no-secret, env: [{name: A, valueFrom: {secretKeyRef: {name: absent, key: a}}}]}
        - {<<: *main, name: no-key, env: [{name: A, valueFrom: {secretKeyRef: {name: keys, key: colour}}}]}
        - {<<: *main, name: is-root, securityContext: {runAsNonRoot: true}}

  - <<: *pod
    metadata: {name: no-volume, annotations: {until: ContainerCreating}}
    spec:
      <<: *spec
      volumes: [{name: scratch, secret: {secretName: absent}}]
      containers: [{<<: *main, volumeMounts: &at-scratch [{name: scratch, mountPath: /scratch}]}]

  - <<: *pod
    metadata: {name: initialising, annotations: {until: running}}
    spec: {<<: *spec, initContainers: [{<<: *main, name: first}, {<<: *main, name: second}]}

  - <<: *pod
    metadata: {name: init-fails, annotations: {until: "phase:Failed"}}
    spec: {<<: *once, initContainers: [{<<: *main, name: first, command: ["false"]}]}

  - <<: *pod
    metadata: {name: sidecar, annotations: {until: "phase:Succeeded", prints: ""}}
    spec:
      <<: *once
      terminationGracePeriodSeconds: 120
      volumes: *scratch
      initContainers:
        - <<: *main
          name: helper
          restartPolicy: Always
          command: [sh, -c, "trap 'cat /scratch/order; exit 0' TERM; echo helper >/scratch/order; sleep infinity & wait"]
          startupProbe: {exec: {command: [ls, /scratch/order]}, timeoutSeconds: 60, failureThreshold: 30}
          volumeMounts: *at-scratch
        - {<<: *main, name: setup, command: [sh, -c, "echo setup >>/scratch/order"], volumeMounts: *at-scratch}
      containers: [{<<: *main, command: [sh, -c, "echo main >>/scratch/order"], volumeMounts: *at-scratch}]

  - <<: *pod
    metadata: {name: probed, annotations: {until: "[a-unready] ready:true"}}
    spec:
      <<: *spec
      containers:
        - <<: *main
          name: a-unready
          readinessProbe: {tcpSocket: {port: 1}}
        - <<: *main
          command: [httpd, -f, -p, "8080", -h, /bin]
          ports: [{name: web, containerPort: 8080}]
          startupProbe: {tcpSocket: {port: web}, timeoutSeconds: 60, failureThreshold: 30}
          readinessProbe: {httpGet: {port: web, path: /sh}, timeoutSeconds: 60}

  - <<: *pod
    metadata: {name: gated, annotations: {until: ReadinessGatesNotReady}}
    spec: {<<: *spec, readinessGates: [{conditionType: example.com/open}]}

  - <<: *pod
    metadata: {name: unhealthy, annotations: {until: "phase:Failed"}}
    spec: {<<: *once, containers: [{<<: *main, livenessProbe: {tcpSocket: {port: 1}, failureThreshold: 1}}]}

  - <<: *pod
    metadata: {name: bad-hook, annotations: {until: "phase:Failed"}}
    spec: {<<: *once, containers: [{<<: *main, lifecycle: {postStart: {exec: {command: ["false"]}}}}]}

  - <<: *pod
    metadata:
      name: graceful
      finalizers: [example.com/kept]
      annotations: {until: "ready:true", then: "phase:Succeeded"}
    spec:
      <<: *spec
      terminationGracePeriodSeconds: 120
      containers:
        - <<: *main
          command: [sh, -c, "trap 'echo signal >>/dev/termination-log; exit 0' TERM; sleep infinity & wait"]
          lifecycle:
            postStart: {exec: {command: [sh, -c, "echo postStart >>/dev/termination-log"]}}
            preStop: {exec: {command: [sh, -c, "echo preStop >>/dev/termination-log"]}}

  - <<: *pod
    metadata:
      name: stubborn
      finalizers: [example.com/kept]
      annotations: {until: "ready:true", then: "phase:Failed"}
    spec: {<<: *spec, hostNetwork: true}

  - <<: *pod
    metadata: {name: too-big, annotations: {until: "phase:Failed"}}
    spec: {<<: *spec, containers: [{<<: *main, resources: {requests: {cpu: "64"}}}]}

  - <<: *pod
    metadata: {name: misplaced, annotations: {until: "phase:Failed"}}
    spec: {<<: *spec, nodeSelector: {disk: ssd}}

  - <<: *pod
    metadata: {name: inside, labels: {tier: web}, annotations: {until: "phase:Succeeded", prints: ""}}
    spec:
      <<: *once
      serviceAccountName: default
      hostname: shop
      subdomain: front
      hostAliases: [{ip: 192.0.2.1, hostnames: [a, b]}]
      dnsConfig: {searches: [example.com], options: [{name: ndots, value: "2"}]}
      securityContext:
        runAsUser: 1000
        runAsGroup: 2000
        fsGroup: 3000
        supplementalGroups: [4000]
        seccompProfile: {type: RuntimeDefault}
        sysctls: [{name: net.ipv4.tcp_fin_timeout, value: "31"}]
      volumes:
        - {name: disk, emptyDir: {}}
        - {name: memory, emptyDir: {medium: Memory, sizeLimit: 8Mi}}
        - {name: host, hostPath: {path: /srv/made, type: DirectoryOrCreate}}
        - {name: settings, configMap: {name: settings}}
        - {name: keys, secret: {secretName: keys, defaultMode: 0400, items: [{key: door, path: deep/door}]}}
        - {name: optional, configMap: {name: nonesuch, optional: true}}
        - name: mixed
          projected:
            sources:
              - serviceAccountToken: {path: token}
              - downwardAPI:
                  items:
                    - {path: labels, fieldRef: {fieldPath: metadata.labels}}
                    - {path: limit, resourceFieldRef: {containerName: main, resource: limits.memory, divisor: 1Mi}}
      containers:
        - <<: *main
          workingDir: /v
          resources: {requests: {cpu: 150m, memory: 40Mi}, limits: {cpu: 900m, memory: 64Mi}}
          securityContext:
            readOnlyRootFilesystem: true
            allowPrivilegeEscalation: false
            capabilities: {drop: [ALL], add: [NET_BIND_SERVICE]}
          envFrom: [{prefix: MY_, configMapRef: {name: settings}}, {secretRef: {name: absent, optional: true}}]
          env:
            - {name: DOOR, valueFrom: {secretKeyRef: {name: keys, key: door}}}
            - {name: BOTH, value: "$(DOOR) $(MY_colour) $(LATER) $$(DOOR) $(SHOP_DB_SERVICE_PORT)"}
            - {name: LATER, valueFrom: {fieldRef: {fieldPath: "metadata.labels['tier']"}}}
            - {name: POD_IP, valueFrom: {fieldRef: {fieldPath: status.podIP}}}
            - {name: POD_UID, valueFrom: {fieldRef: {fieldPath: metadata.uid}}}
            - {name: NODE, valueFrom: {fieldRef: {fieldPath: spec.nodeName}}}
            - {name: CPUS, valueFrom: {resourceFieldRef: {resource: requests.cpu}}}
          volumeMounts:
            - {name: disk, mountPath: /v/disk}
            - {name: disk, mountPath: /v/part, subPathExpr: "in/$(LATER)"}
            - {name: memory, mountPath: /v/memory}
            - {name: host, mountPath: /v/host, readOnly: true}
            - {name: settings, mountPath: /v/settings}
            - {name: settings, mountPath: /v/colour, subPath: colour}
            - {name: keys, mountPath: /v/keys}
            - {name: optional, mountPath: /v/optional}
            - {name: mixed, mountPath: /v/mixed}
          command: [sh, -c]
          args:
            - |
              exec 2>&1
              echo "$(BOTH)"; id; env | sort; cat /etc/resolv.conf; grep -v '^#' /etc/hosts | grep .
              grep -E '^(Cap|NoNewPrivs|Seccomp:)' /proc/self/status
              cat /proc/self/oom_score_adj /proc/sys/net/ipv4/tcp_fin_timeout
              (cd /sys/fs/cgroup; cat cpu.weight cpu.max memory.max memory.swap.max memory.oom.group)
              stat -L -c '%n %a %u %g' * disk/in disk/in/* settings/* keys/* keys/deep/* mixed/*
              grep . colour settings/colour keys/deep/door mixed/l*; wc -c <settings/raw; head -c 3 mixed/token; echo
              awk '$2 ~ "^/(v|proc/|sys/|$)" { print $2, substr($4, 1, 2) }' /proc/mounts | sort
              df -k memory | awk '{ print $2 }'
