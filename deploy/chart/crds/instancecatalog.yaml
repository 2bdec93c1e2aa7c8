apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: instancecatalogs.holdfast.dev
spec:
  group: holdfast.dev
  scope: Cluster
  names:
    kind: InstanceCatalog
    listKind: InstanceCatalogList
    plural: instancecatalogs
    singular: instancecatalog
  versions:
  - name: v1alpha1
    served: true
    storage: true
    schema:
      openAPIV3Schema:
        description: The instance types that can be launched, and what each costs.
        type: object
        required: [spec]
        x-kubernetes-validations:
        - rule: self.metadata.name == 'default'
          message: a cluster has one InstanceCatalog, and its name is default
        properties:
          spec:
            type: object
            required: [types]
            properties:
              bootTime:
                description: How long a simulated machine takes to become a Ready node.
                type: string
              types:
                type: array
                maxItems: 5000
                x-kubernetes-list-type: map
                x-kubernetes-list-map-keys: [name]
                x-kubernetes-validations:
                - rule: self.all(t, has(t.pricePerHour)) || self.all(t, !has(t.pricePerHour))
                  message: either every type has a pricePerHour, or none has
                items:
                  type: object
                  required: [name, allocatable]
                  properties:
                    name:
                      description: The value of the label node.kubernetes.io/instance-type.
                      type: string
                    allocatable:
                      type: object
                      additionalProperties: {x-kubernetes-preserve-unknown-fields: true}
                    capacity:
                      description: What counts against a NodePool's limits. By default it is allocatable, in whole cores.
                      type: object
                      additionalProperties: {x-kubernetes-preserve-unknown-fields: true}
                    zones:
                      type: array
                      maxItems: 32
                      items: {type: string}
                    labels:
                      description: The labels that the cloud gives its nodes, as far as NodePools and pods ask for them.
                      type: object
                      additionalProperties: {type: string}
                    pricePerHour: {type: number, minimum: 0, maximum: 1000000}
                    spotPricePerHour: {type: number, minimum: 0, maximum: 1000000}
                    available:
                      description: How many such machines a simulated cloud has.
                      type: integer
                      minimum: 0
