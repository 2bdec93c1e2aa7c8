# For a cluster that has no definition of this kind. Keep one that is there already.
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: verticalpodautoscalercheckpoints.autoscaling.k8s.io
  annotations:
    api-approved.kubernetes.io: unapproved, holdfast's own definition of the API of kubernetes/autoscaler
spec:
  group: autoscaling.k8s.io
  scope: Namespaced
  names:
    kind: VerticalPodAutoscalerCheckpoint
    listKind: VerticalPodAutoscalerCheckpointList
    plural: verticalpodautoscalercheckpoints
    singular: verticalpodautoscalercheckpoint
    shortNames: [vpacheckpoint]
  versions:
  # The status is no subresource: it is written together with the rest.
  - name: v1
    served: true
    storage: true
    additionalPrinterColumns:
    - {name: Autoscaler, type: string, jsonPath: .spec.vpaObjectName}
    - {name: Container, type: string, jsonPath: .spec.containerName}
    - {name: Samples, type: integer, jsonPath: .status.totalSamplesCount}
    - {name: Updated, type: date, jsonPath: .status.lastUpdateTime}
    - {name: Age, type: date, jsonPath: .metadata.creationTimestamp}
    schema:
      openAPIV3Schema:
        description: What a VerticalPodAutoscaler has learnt of one container, kept across restarts.
        type: object
        properties:
          spec:
            type: object
            properties:
              vpaObjectName: {type: string}
              containerName: {type: string}
          status:
            type: object
            properties:
              version:
                description: The format of this status. holdfast reads and writes v3.
                type: string
              lastUpdateTime: {type: string, format: date-time, nullable: true}
              firstSampleStart: {type: string, format: date-time, nullable: true}
              lastSampleStart: {type: string, format: date-time, nullable: true}
              totalSamplesCount: {type: integer}
              cpuHistogram:
                description: The samples of CPU use, weighted by how recent they are.
                type: object
                properties:
                  referenceTimestamp: {type: string, format: date-time, nullable: true}
                  totalWeight: {type: number}
                  bucketWeights: {type: object, x-kubernetes-preserve-unknown-fields: true}
              memoryHistogram:
                description: The daily peaks of memory use, weighted by how recent they are.
                type: object
                properties:
                  referenceTimestamp: {type: string, format: date-time, nullable: true}
                  totalWeight: {type: number}
                  bucketWeights: {type: object, x-kubernetes-preserve-unknown-fields: true}
