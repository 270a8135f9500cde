# Scenarios for function-pythonic 0.6.3, with model-labelled reports. `composite` is null where `composition` is an
# Operation. `observed` and `required` are live, and a composite with a uid is live too.

- name: plain
  why: A new XR composes two objects. The port comes back as a double and must reach the API server as an integer; the
    ConfigMap has no name, and asks for a namespace that a namespaced XR may not use.
  composite:
    apiVersion: shop.example.org/v1
    kind: Store
    metadata: {name: corner, namespace: shop}
    spec: {port: 8080, greeting: hello}
  composition:
    apiVersion: apiextensions.crossplane.io/v1
    kind: Composition
    metadata: {name: stores}
    spec:
      compositeTypeRef: {apiVersion: shop.example.org/v1, kind: Store}
      mode: Pipeline
      pipeline:
      - step: build
        functionRef: {name: function-pythonic}
        input:
          apiVersion: pythonic.fn.crossplane.io/v1alpha1
          kind: Composite
          composite: |
            class Store(BaseComposite):
              def compose(self):
                door = self.resources.door('v1', 'Service', name='corner-door')
                door.spec.ports[0].port = self.spec.port
                sign = self.resources.sign('v1', 'ConfigMap', namespace='elsewhere')
                sign.data.text = self.spec.greeting
                self.status.door = 'corner-door'
  observed: []
  required: []
  report:
    status: planned
    actions: [create Service/corner-door, create ConfigMap/corner-*]
    findings: [warning composed-namespace-overridden]

- name: inlined
  why: The step's input names a field of the XR, and the script stands in that field.
  composite:
    apiVersion: shop.example.org/v1
    kind: Store
    metadata: {name: corner, namespace: shop}
    spec:
      script: |
        class Store(BaseComposite):
          def compose(self):
            self.resources.note('v1', 'ConfigMap', name='corner-note').data.author = self.metadata.name
  composition:
    apiVersion: apiextensions.crossplane.io/v1
    kind: Composition
    metadata: {name: stores}
    spec:
      compositeTypeRef: {apiVersion: shop.example.org/v1, kind: Store}
      mode: Pipeline
      pipeline:
      - step: build
        functionRef: {name: function-pythonic}
        input: {apiVersion: pythonic.fn.crossplane.io/v1alpha1, kind: Composite, inlined: script}
  observed: []
  required: []
  report:
    status: planned
    actions: [create ConfigMap/corner-note]
    findings: []

- name: held-back
  why: The ConfigMap needs the Service's hostname, and the Service does not exist yet. The function leaves the ConfigMap
    out and names it in a result. That is no error.
  composite:
    apiVersion: shop.example.org/v1
    kind: Store
    metadata: {name: corner, namespace: shop}
    spec: {hours: 9-17}
  composition:
    apiVersion: apiextensions.crossplane.io/v1
    kind: Composition
    metadata: {name: stores}
    spec:
      compositeTypeRef: {apiVersion: shop.example.org/v1, kind: Store}
      mode: Pipeline
      pipeline:
      - step: build
        functionRef: {name: function-pythonic}
        input:
          apiVersion: pythonic.fn.crossplane.io/v1alpha1
          kind: Composite
          composite: |
            class Store(BaseComposite):
              def compose(self):
                door = self.resources.door('v1', 'Service', name='corner-door')
                door.spec.type = 'LoadBalancer'
                door.spec.ports[0].port = 443
                sign = self.resources.sign('v1', 'ConfigMap', name='corner-sign')
                sign.data.host = door.status.loadBalancer.ingress[0].hostname
                sign.data.hours = self.spec.hours
  observed: []
  required: []
  report:
    status: planned
    actions: [create Service/corner-door]
    findings: [info composed-held-back]

- name: live-value-became-unknown
  why: Both objects are live, but the Service has lost its hostname. The live host is kept, the new hours still go through,
    and nothing is deleted.
  composite:
    apiVersion: shop.example.org/v1
    kind: Store
    metadata: {name: corner, namespace: shop, uid: 0b5c1d52-7e0a-4c56-9d39-2f6a8f1c0001}
    spec:
      hours: 8-20
      crossplane:
        resourceRefs:
        - {apiVersion: v1, kind: Service, name: corner-door}
        - {apiVersion: v1, kind: ConfigMap, name: corner-sign}
  composition:
    apiVersion: apiextensions.crossplane.io/v1
    kind: Composition
    metadata: {name: stores}
    spec:
      compositeTypeRef: {apiVersion: shop.example.org/v1, kind: Store}
      mode: Pipeline
      pipeline:
      - step: build
        functionRef: {name: function-pythonic}
        input:
          apiVersion: pythonic.fn.crossplane.io/v1alpha1
          kind: Composite
          composite: |
            class Store(BaseComposite):
              def compose(self):
                door = self.resources.door('v1', 'Service', name='corner-door')
                door.spec.type = 'LoadBalancer'
                door.spec.ports[0].port = 443
                sign = self.resources.sign('v1', 'ConfigMap', name='corner-sign')
                sign.data.host = door.status.loadBalancer.ingress[0].hostname
                sign.data.hours = self.spec.hours
  observed:
  - apiVersion: v1
    kind: Service
    metadata:
      name: corner-door
      namespace: shop
      labels: {crossplane.io/composite: corner}
      annotations: {crossplane.io/composition-resource-name: door}
      ownerReferences:
      - {apiVersion: shop.example.org/v1, kind: Store, name: corner, uid: 0b5c1d52-7e0a-4c56-9d39-2f6a8f1c0001, controller: true,
        blockOwnerDeletion: true}
    spec:
      type: LoadBalancer
      ports:
      - {port: 443}
    status:
      loadBalancer: {}
  - apiVersion: v1
    kind: ConfigMap
    metadata:
      name: corner-sign
      namespace: shop
      labels: {crossplane.io/composite: corner}
      annotations: {crossplane.io/composition-resource-name: sign}
      ownerReferences:
      - {apiVersion: shop.example.org/v1, kind: Store, name: corner, uid: 0b5c1d52-7e0a-4c56-9d39-2f6a8f1c0001, controller: true,
        blockOwnerDeletion: true}
    data: {host: lb-1.example.org, hours: 9-17}
  required: []
  report:
    status: planned
    actions: [update ConfigMap/corner-sign]
    findings: [warning composed-value-unknown]

- name: unknowns-fatal
  why: The same with unknownsFatal. The response still carries desired resources, and none of them may become an action.
  composite:
    apiVersion: shop.example.org/v1
    kind: Store
    metadata: {name: corner, namespace: shop, uid: 0b5c1d52-7e0a-4c56-9d39-2f6a8f1c0001}
    spec:
      hours: 8-20
      crossplane:
        resourceRefs:
        - {apiVersion: v1, kind: Service, name: corner-door}
        - {apiVersion: v1, kind: ConfigMap, name: corner-sign}
  composition:
    apiVersion: apiextensions.crossplane.io/v1
    kind: Composition
    metadata: {name: stores}
    spec:
      compositeTypeRef: {apiVersion: shop.example.org/v1, kind: Store}
      mode: Pipeline
      pipeline:
      - step: build
        functionRef: {name: function-pythonic}
        input:
          apiVersion: pythonic.fn.crossplane.io/v1alpha1
          kind: Composite
          composite: |
            class Store(BaseComposite):
              def compose(self):
                self.unknownsFatal = True
                door = self.resources.door('v1', 'Service', name='corner-door')
                door.spec.type = 'LoadBalancer'
                door.spec.ports[0].port = 443
                sign = self.resources.sign('v1', 'ConfigMap', name='corner-sign')
                sign.data.host = door.status.loadBalancer.ingress[0].hostname
                sign.data.hours = self.spec.hours
  observed:
  - apiVersion: v1
    kind: Service
    metadata:
      name: corner-door
      namespace: shop
      labels: {crossplane.io/composite: corner}
      annotations: {crossplane.io/composition-resource-name: door}
      ownerReferences:
      - {apiVersion: shop.example.org/v1, kind: Store, name: corner, uid: 0b5c1d52-7e0a-4c56-9d39-2f6a8f1c0001, controller: true,
        blockOwnerDeletion: true}
    spec:
      type: LoadBalancer
      ports:
      - {port: 443}
    status:
      loadBalancer: {}
  - apiVersion: v1
    kind: ConfigMap
    metadata:
      name: corner-sign
      namespace: shop
      labels: {crossplane.io/composite: corner}
      annotations: {crossplane.io/composition-resource-name: sign}
      ownerReferences:
      - {apiVersion: shop.example.org/v1, kind: Store, name: corner, uid: 0b5c1d52-7e0a-4c56-9d39-2f6a8f1c0001, controller: true,
        blockOwnerDeletion: true}
    data: {host: lb-1.example.org, hours: 9-17}
  required: []
  report:
    status: rejected
    actions: []
    findings: [error function-fatal]

- name: usages
  why: With usages on, a value that flows from one live object to another adds a Usage, which has no name of its own and
    a key that is not a valid name.
  composite:
    apiVersion: shop.example.org/v1
    kind: Store
    metadata: {name: corner, namespace: shop, uid: 0b5c1d52-7e0a-4c56-9d39-2f6a8f1c0001}
    spec:
      hours: 9-17
      crossplane:
        resourceRefs:
        - {apiVersion: v1, kind: Service, name: corner-door}
        - {apiVersion: v1, kind: ConfigMap, name: corner-sign}
  composition:
    apiVersion: apiextensions.crossplane.io/v1
    kind: Composition
    metadata: {name: stores}
    spec:
      compositeTypeRef: {apiVersion: shop.example.org/v1, kind: Store}
      mode: Pipeline
      pipeline:
      - step: build
        functionRef: {name: function-pythonic}
        input:
          apiVersion: pythonic.fn.crossplane.io/v1alpha1
          kind: Composite
          composite: |
            class Store(BaseComposite):
              def compose(self):
                self.usages = True
                door = self.resources.door('v1', 'Service', name='corner-door')
                door.spec.type = 'LoadBalancer'
                door.spec.ports[0].port = 443
                sign = self.resources.sign('v1', 'ConfigMap', name='corner-sign')
                sign.data.host = door.status.loadBalancer.ingress[0].hostname
                sign.data.hours = self.spec.hours
  observed:
  - apiVersion: v1
    kind: Service
    metadata:
      name: corner-door
      namespace: shop
      labels: {crossplane.io/composite: corner}
      annotations: {crossplane.io/composition-resource-name: door}
      ownerReferences:
      - {apiVersion: shop.example.org/v1, kind: Store, name: corner, uid: 0b5c1d52-7e0a-4c56-9d39-2f6a8f1c0001, controller: true,
        blockOwnerDeletion: true}
    spec:
      type: LoadBalancer
      ports:
      - {port: 443}
    status:
      loadBalancer:
        ingress:
        - {hostname: lb-1.example.org}
  - apiVersion: v1
    kind: ConfigMap
    metadata:
      name: corner-sign
      namespace: shop
      labels: {crossplane.io/composite: corner}
      annotations: {crossplane.io/composition-resource-name: sign}
      ownerReferences:
      - {apiVersion: shop.example.org/v1, kind: Store, name: corner, uid: 0b5c1d52-7e0a-4c56-9d39-2f6a8f1c0001, controller: true,
        blockOwnerDeletion: true}
    data: {host: lb-1.example.org, hours: 9-17}
  required: []
  report:
    status: planned
    actions: [create Usage/corner-*]
    findings: [info composed-usage]

- name: auto-ready
  why: A live ConfigMap counts as ready and a load balancer with no address does not. Readiness is neither an action nor
    a finding.
  composite:
    apiVersion: shop.example.org/v1
    kind: Store
    metadata: {name: corner, namespace: shop, uid: 0b5c1d52-7e0a-4c56-9d39-2f6a8f1c0001}
    spec:
      hours: 9-17
      crossplane:
        resourceRefs:
        - {apiVersion: v1, kind: Service, name: corner-door}
        - {apiVersion: v1, kind: ConfigMap, name: corner-sign}
  composition:
    apiVersion: apiextensions.crossplane.io/v1
    kind: Composition
    metadata: {name: stores}
    spec:
      compositeTypeRef: {apiVersion: shop.example.org/v1, kind: Store}
      mode: Pipeline
      pipeline:
      - step: build
        functionRef: {name: function-pythonic}
        input:
          apiVersion: pythonic.fn.crossplane.io/v1alpha1
          kind: Composite
          composite: |
            class Store(BaseComposite):
              def compose(self):
                door = self.resources.door('v1', 'Service', name='corner-door')
                door.spec.type = 'LoadBalancer'
                door.spec.ports[0].port = 443
                sign = self.resources.sign('v1', 'ConfigMap', name='corner-sign')
                sign.data.hours = self.spec.hours
  observed:
  - apiVersion: v1
    kind: Service
    metadata:
      name: corner-door
      namespace: shop
      labels: {crossplane.io/composite: corner}
      annotations: {crossplane.io/composition-resource-name: door}
      ownerReferences:
      - {apiVersion: shop.example.org/v1, kind: Store, name: corner, uid: 0b5c1d52-7e0a-4c56-9d39-2f6a8f1c0001, controller: true,
        blockOwnerDeletion: true}
    spec:
      type: LoadBalancer
      ports:
      - {port: 443}
    status:
      loadBalancer: {}
  - apiVersion: v1
    kind: ConfigMap
    metadata:
      name: corner-sign
      namespace: shop
      labels: {crossplane.io/composite: corner}
      annotations: {crossplane.io/composition-resource-name: sign}
      ownerReferences:
      - {apiVersion: shop.example.org/v1, kind: Store, name: corner, uid: 0b5c1d52-7e0a-4c56-9d39-2f6a8f1c0001, controller: true,
        blockOwnerDeletion: true}
    data: {hours: 9-17}
  required: []
  report:
    status: in-sync
    actions: []
    findings: []

- name: required-resource-and-schema
  why: The first call only asks for a ConfigMap and a schema; the second has both and asks for the same again, which ends
    the step.
  composite:
    apiVersion: shop.example.org/v1
    kind: Store
    metadata: {name: corner, namespace: shop}
    spec: {region: north}
  composition:
    apiVersion: apiextensions.crossplane.io/v1
    kind: Composition
    metadata: {name: stores}
    spec:
      compositeTypeRef: {apiVersion: shop.example.org/v1, kind: Store}
      mode: Pipeline
      pipeline:
      - step: build
        functionRef: {name: function-pythonic}
        input:
          apiVersion: pythonic.fn.crossplane.io/v1alpha1
          kind: Composite
          composite: |
            class Store(BaseComposite):
              def compose(self):
                region = self.requireds.region('v1', 'ConfigMap', namespace='shop', name=f'region-{self.spec.region}')
                till = self.schemas.till('shop.example.org/v1', 'Till')
                prices = self.resources.prices('v1', 'ConfigMap', name='corner-prices')
                prices.data.tax = region[0].data.tax
                prices.data.currency = till.properties.spec.properties.currency.default
  observed: []
  required:
  - apiVersion: v1
    kind: ConfigMap
    metadata: {name: region-north, namespace: shop}
    data: {tax: '19'}
  - apiVersion: v1
    kind: ConfigMap
    metadata: {name: region-south, namespace: shop}
    data: {tax: '7'}
  - apiVersion: apiextensions.k8s.io/v1
    kind: CustomResourceDefinition
    metadata: {name: tills.shop.example.org}
    spec:
      group: shop.example.org
      scope: Namespaced
      names: {kind: Till, plural: tills}
      versions:
      - name: v1
        served: true
        storage: true
        schema:
          openAPIV3Schema:
            type: object
            properties:
              spec:
                type: object
                properties:
                  currency: {type: string, default: EUR}
  report:
    status: planned
    actions: [create ConfigMap/corner-prices]
    findings: []

- name: requirements-never-settle
  why: The script asks for another name on each call. The sixth call is the last, and its response is thrown away.
  composite:
    apiVersion: shop.example.org/v1
    kind: Store
    metadata: {name: corner, namespace: shop}
    spec: {}
  composition:
    apiVersion: apiextensions.crossplane.io/v1
    kind: Composition
    metadata: {name: stores}
    spec:
      compositeTypeRef: {apiVersion: shop.example.org/v1, kind: Store}
      mode: Pipeline
      pipeline:
      - step: build
        functionRef: {name: function-pythonic}
        input:
          apiVersion: pythonic.fn.crossplane.io/v1alpha1
          kind: Composite
          composite: |
            class Store(BaseComposite):
              def compose(self):
                self.requireds.page('v1', 'ConfigMap', namespace='shop', name=f'page-{int(self.context.iteration)}')
                self.resources.note('v1', 'ConfigMap', name='corner-note').data.text = 'never'
  observed: []
  required: []
  report:
    status: rejected
    actions: []
    findings: [error requirements-unsettled]

- name: two-steps-with-context
  why: The second step reads the first one's context and adds to its object. Results of both steps count. A live object
    that neither step wants is deleted.
  composite:
    apiVersion: shop.example.org/v1
    kind: Store
    metadata: {name: corner, namespace: shop, uid: 0b5c1d52-7e0a-4c56-9d39-2f6a8f1c0001}
    spec:
      size: small
      crossplane:
        resourceRefs:
        - {apiVersion: v1, kind: ConfigMap, name: corner-sign}
  composition:
    apiVersion: apiextensions.crossplane.io/v1
    kind: Composition
    metadata: {name: stores}
    spec:
      compositeTypeRef: {apiVersion: shop.example.org/v1, kind: Store}
      mode: Pipeline
      pipeline:
      - step: measure
        functionRef: {name: function-pythonic}
        input:
          apiVersion: pythonic.fn.crossplane.io/v1alpha1
          kind: Composite
          composite: |
            class Store(BaseComposite):
              def compose(self):
                self.context.shelves = 4 if self.spec.size == 'small' else 12
                self.resources.plan('v1', 'ConfigMap', name='corner-plan').data.size = self.spec.size
                self.results.info('Measured', 'the floor is measured')
      - step: furnish
        functionRef: {name: function-pythonic}
        input:
          apiVersion: pythonic.fn.crossplane.io/v1alpha1
          kind: Composite
          composite: |
            class Store(BaseComposite):
              def compose(self):
                self.resources.plan.data.shelves = str(int(self.context.shelves))
                self.results.warning('Cramped', 'fewer than six shelves')
  observed:
  - apiVersion: v1
    kind: ConfigMap
    metadata:
      name: corner-sign
      namespace: shop
      labels: {crossplane.io/composite: corner}
      annotations: {crossplane.io/composition-resource-name: sign}
      ownerReferences:
      - {apiVersion: shop.example.org/v1, kind: Store, name: corner, uid: 0b5c1d52-7e0a-4c56-9d39-2f6a8f1c0001, controller: true,
        blockOwnerDeletion: true}
    data: {hours: 9-17}
  required: []
  report:
    status: planned
    actions: [create ConfigMap/corner-plan, delete ConfigMap/corner-sign]
    findings: [info function-result, warning function-warning]

- name: exception
  why: An exception is a fatal result in a successful gRPC call, with no desired state at all. The next step is not called,
    and the live object is not reported as deleted.
  composite:
    apiVersion: shop.example.org/v1
    kind: Store
    metadata: {name: corner, namespace: shop, uid: 0b5c1d52-7e0a-4c56-9d39-2f6a8f1c0001}
    spec:
      tills: 0
      crossplane:
        resourceRefs:
        - {apiVersion: v1, kind: ConfigMap, name: corner-sign}
  composition:
    apiVersion: apiextensions.crossplane.io/v1
    kind: Composition
    metadata: {name: stores}
    spec:
      compositeTypeRef: {apiVersion: shop.example.org/v1, kind: Store}
      mode: Pipeline
      pipeline:
      - step: build
        functionRef: {name: function-pythonic}
        input:
          apiVersion: pythonic.fn.crossplane.io/v1alpha1
          kind: Composite
          composite: |
            class Store(BaseComposite):
              def compose(self):
                self.resources.sign('v1', 'ConfigMap', name='corner-sign').data.hours = '9-17'
                if int(self.spec.tills) < 1:
                  raise ValueError('a store needs a till')
      - step: announce
        functionRef: {name: function-pythonic}
        input:
          apiVersion: pythonic.fn.crossplane.io/v1alpha1
          kind: Composite
          composite: |
            class Store(BaseComposite):
              def compose(self):
                self.results.info('Opened', 'the store is open')
  observed:
  - apiVersion: v1
    kind: ConfigMap
    metadata:
      name: corner-sign
      namespace: shop
      labels: {crossplane.io/composite: corner}
      annotations: {crossplane.io/composition-resource-name: sign}
      ownerReferences:
      - {apiVersion: shop.example.org/v1, kind: Store, name: corner, uid: 0b5c1d52-7e0a-4c56-9d39-2f6a8f1c0001, controller: true,
        blockOwnerDeletion: true}
    data: {hours: 9-17}
  required: []
  report:
    status: rejected
    actions: []
    findings: [error function-fatal]

- name: operation
  why: An Operation sends no observed state. Its resources name themselves and are owned by nobody, and its step may have
    an output.
  composite: null
  composition:
    apiVersion: ops.crossplane.io/v1alpha1
    kind: Operation
    metadata: {name: stocktake}
    spec:
      mode: Pipeline
      pipeline:
      - step: count
        functionRef: {name: function-pythonic}
        requirements:
          requiredResources:
          - requirementName: shelves
            apiVersion: v1
            kind: ConfigMap
            namespace: shop
            matchLabels: {role: shelf}
        input:
          apiVersion: pythonic.fn.crossplane.io/v1alpha1
          kind: Composite
          composite: |
            class Store(BaseComposite):
              def compose(self):
                total = sum(int(shelf.data.jars) for shelf in self.requireds.shelves)
                self.resources.stock('v1', 'ConfigMap', namespace='shop', name='stock').data.jars = str(total)
                self.output.counted = len(self.requireds.shelves)
  observed: []
  required:
  - apiVersion: v1
    kind: ConfigMap
    metadata:
      name: shelf-a
      namespace: shop
      labels: {role: shelf}
    data: {jars: '3'}
  - apiVersion: v1
    kind: ConfigMap
    metadata:
      name: shelf-b
      namespace: shop
      labels: {role: shelf}
    data: {jars: '5'}
  - apiVersion: v1
    kind: ConfigMap
    metadata: {name: cellar, namespace: shop}
    data: {jars: '90'}
  report:
    status: planned
    actions: [create ConfigMap/stock]
    findings: []
