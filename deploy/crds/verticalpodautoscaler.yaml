# For a cluster that has no definition of this kind. Keep one that is there already.
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: verticalpodautoscalers.autoscaling.k8s.io
  annotations:
    api-approved.kubernetes.io: unapproved, holdfast's own definition of the API of kubernetes/autoscaler
spec:
  group: autoscaling.k8s.io
  scope: Namespaced
  names:
    kind: VerticalPodAutoscaler
    listKind: VerticalPodAutoscalerList
    plural: verticalpodautoscalers
    singular: verticalpodautoscaler
    shortNames: [vpa]
  versions:
  - name: v1
    served: true
    storage: true
    subresources:
      status: {}
    additionalPrinterColumns:
    - {name: Mode, type: string, jsonPath: .spec.updatePolicy.updateMode}
    - {name: CPU, type: string, jsonPath: '.status.recommendation.containerRecommendations[0].target.cpu'}
    - {name: Mem, type: string, jsonPath: '.status.recommendation.containerRecommendations[0].target.memory'}
    - {name: Provided, type: string, jsonPath: '.status.conditions[?(@.type=="RecommendationProvided")].status'}
    - {name: Age, type: date, jsonPath: .metadata.creationTimestamp}
    - {name: MinReplicas, type: integer, jsonPath: .spec.updatePolicy.minReplicas, priority: 1}
    - {name: Held, type: string, jsonPath: '.status.conditions[?(@.type=="UpdateHeld")].reason', priority: 1}
    schema:
      openAPIV3Schema:
        description: Sizes the pods of one workload by what they use.
        type: object
        required: [spec]
        properties:
          spec:
            type: object
            required: [targetRef]
            properties:
              targetRef:
                description: The workload, in this namespace. It must be the topmost owner of its pods.
                type: object
                required: [kind, name]
                properties:
                  apiVersion: {type: string}
                  kind: {type: string}
                  name: {type: string}
              recommenders:
                description: Who writes the recommendation. With none, the recommender named default does.
                type: array
                items:
                  type: object
                  required: [name]
                  properties:
                    name: {type: string}
              updatePolicy:
                type: object
                properties:
                  updateMode:
                    description: >-
                      Off only recommends. Initial sizes new pods. Recreate, which Auto and no value mean too,
                      also evicts. InPlaceOrRecreate resizes running pods, and evicts where it cannot. InPlace
                      never evicts.
                    type: string
                    enum: ['Off', Initial, Recreate, Auto, InPlaceOrRecreate, InPlace]
                  minReplicas:
                    description: With fewer live pods than this, none is evicted.
                    type: integer
                    format: int32
                    minimum: 1
                  evictionRequirements:
                    description: A running pod is changed only if each of these holds for one of its resources.
                    type: array
                    items:
                      type: object
                      required: [resources, changeRequirement]
                      properties:
                        resources: {type: array, items: {type: string}}
                        changeRequirement: {type: string, enum: [TargetHigherThanRequests, TargetLowerThanRequests]}
                  evictAfterOOMSeconds: {description: Stored and ignored., type: integer}
              resourcePolicy:
                type: object
                properties:
                  containerPolicies:
                    type: array
                    items:
                      type: object
                      properties:
                        containerName:
                          description: A container, or * for each that has no policy of its own.
                          type: string
                        mode:
                          description: Off leaves the container alone.
                          type: string
                          enum: [Auto, 'Off']
                        minAllowed:
                          description: The least that is recommended, by resource.
                          type: object
                          additionalProperties: {x-kubernetes-int-or-string: true}
                        maxAllowed:
                          description: The most that is recommended, by resource.
                          type: object
                          additionalProperties: {x-kubernetes-int-or-string: true}
                        controlledResources:
                          description: Which of cpu and memory are sized. Both, if this is absent.
                          type: array
                          items: {type: string}
                        controlledValues:
                          description: Limits keep their ratio to requests, unless this is RequestsOnly.
                          type: string
                          enum: [RequestsAndLimits, RequestsOnly]
                        oomBumpUpRatio: {description: Stored and ignored., x-kubernetes-int-or-string: true}
                        oomMinBumpUp: {description: Stored and ignored., x-kubernetes-int-or-string: true}
                        memoryAggregationIntervalSeconds: {description: Stored and ignored., type: integer}
                        memoryAggregationIntervalCount: {description: Stored and ignored., type: integer}
                        startupBoost:
                          description: Stored and ignored.
                          type: object
                          x-kubernetes-preserve-unknown-fields: true
              startupBoost:
                description: Stored and ignored.
                type: object
                x-kubernetes-preserve-unknown-fields: true
          status:
            type: object
            properties:
              observedGeneration: {type: integer, format: int64}
              recommendation:
                type: object
                properties:
                  containerRecommendations:
                    type: array
                    items:
                      type: object
                      required: [target]
                      properties:
                        containerName: {type: string}
                        target:
                          description: What the container should request.
                          type: object
                          additionalProperties: {x-kubernetes-int-or-string: true}
                        lowerBound:
                          description: A request below this is too small.
                          type: object
                          additionalProperties: {x-kubernetes-int-or-string: true}
                        upperBound:
                          description: A request above this is too large.
                          type: object
                          additionalProperties: {x-kubernetes-int-or-string: true}
                        uncappedTarget:
                          description: The target before minAllowed and maxAllowed.
                          type: object
                          additionalProperties: {x-kubernetes-int-or-string: true}
              conditions:
                description: Whether there is a recommendation, and what keeps it from the pods.
                type: array
                items:
                  type: object
                  required: [type, status]
                  properties:
                    type: {type: string}
                    status: {type: string}
                    reason: {type: string}
                    message: {type: string}
                    lastTransitionTime: {type: string, format: date-time}
                    observedGeneration: {type: integer, format: int64}
