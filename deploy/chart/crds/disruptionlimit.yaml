apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: disruptionlimits.holdfast.dev
spec:
  group: holdfast.dev
  scope: Cluster
  names:
    kind: DisruptionLimit
    listKind: DisruptionLimitList
    plural: disruptionlimits
    singular: disruptionlimit
  versions:
  - name: v1alpha1
    served: true
    storage: true
    subresources:
      status: {}
    additionalPrinterColumns:
    - {name: Pods, type: string, jsonPath: .spec.pods}
    - {name: At least, type: integer, jsonPath: .spec.atLeast, priority: 1}
    - {name: Per, type: string, jsonPath: .spec.per}
    - {name: Spent, type: integer, jsonPath: .status.spent}
    - {name: Allowed, type: integer, jsonPath: .status.allowed}
    - {name: Paused, type: boolean, jsonPath: .spec.paused}
    - {name: Age, type: date, jsonPath: .metadata.creationTimestamp}
    schema:
      openAPIV3Schema:
        description: One rate for all evictions that can wait, and one switch that pauses them.
        type: object
        x-kubernetes-validations:
        - rule: self.metadata.name == 'default'
          message: a cluster has one DisruptionLimit, and its name is default
        properties:
          spec:
            type: object
            default: {}
            properties:
              pods:
                description: How many pods may go in one window. A count, or a percentage of the running pods.
                x-kubernetes-int-or-string: true
                pattern: ^[0-9]{1,9}%$
                minimum: 0
                maximum: 2147483647
                default: 2%
              atLeast:
                description: The least that a percentage comes to.
                type: integer
                format: int32
                minimum: 0
                maximum: 2147483647
                default: 10
              per:
                description: The length of the window, such as 10m, 1h30m or 1d.
                type: string
                pattern: ^([0-9]{1,6}(\.[0-9]+)?(ms|s|m|h)|[0-9]{1,3}(\.[0-9]+)?d)+$
                maxLength: 32
                default: 10m
              paused:
                description: Holds every termination that holdfast chooses, and other programs' evictions if its webhook enforces.
                type: boolean
                default: false
          status:
            type: object
            properties:
              version:
                description: The format of this status.
                type: integer
              spent:
                description: The sum of the entries in spending.
                type: integer
              allowed:
                description: What the whole limit came to when the status was last written.
                type: integer
              writer:
                description: Differs for each write, so that a process can tell its own from another's.
                type: string
              spending:
                description: What was spent in the window, oldest first.
                type: array
                items:
                  type: object
                  required: [at, pods]
                  properties:
                    at: {type: string, format: date-time}
                    pods: {type: integer, minimum: 0}
                    pod:
                      description: The pod of a recent eviction by another program, which is refunded if it fails.
                      type: object
                      required: [namespace, name, uid]
                      properties:
                        namespace: {type: string}
                        name: {type: string}
                        uid: {type: string}
