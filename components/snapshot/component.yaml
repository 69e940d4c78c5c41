# Written by `make generated`; edit the code instead.
components:
  comp-snapshot:
    executorLabel: exec-snapshot
    inputDefinitions:
      parameters:
        data_path:
          defaultValue: ''
          isOptional: true
          parameterType: STRING
        epochs:
          defaultValue: 0.0
          isOptional: true
          parameterType: NUMBER_INTEGER
        force:
          defaultValue: false
          isOptional: true
          parameterType: BOOLEAN
        gpus:
          defaultValue: '0'
          isOptional: true
          parameterType: STRING
        learning_rate:
          defaultValue: 0.0
          isOptional: true
          parameterType: NUMBER_DOUBLE
        overrides:
          defaultValue: ''
          isOptional: true
          parameterType: STRING
        run_id:
          parameterType: STRING
        spec:
          parameterType: STRING
        store:
          parameterType: STRING
    outputDefinitions:
      artifacts:
        inputs:
          artifactType:
            schemaTitle: system.Artifact
            schemaVersion: 0.0.1
      parameters:
        node_selector:
          parameterType: STRUCT
        tolerations:
          parameterType: LIST
deploymentSpec:
  executors:
    exec-snapshot:
      container:
        args:
        - --executor_input
        - '{{$}}'
        - --function_to_execute
        - snapshot
        - --disable_artifact_previews
        command:
        - sh
        - -ec
        - 'program_path=$(mktemp -d)


          printf "%s" "$0" > "$program_path/ephemeral_component.py"

          _KFP_RUNTIME=true python3 -m kfp.dsl.executor_main                         --component_module_path                         "$program_path/ephemeral_component.py"                         "$@"

          '
        - "\nimport kfp\nfrom kfp import dsl\nfrom kfp.dsl import *\nfrom typing import\
          \ *\n\ndef snapshot(\n    spec: str,\n    store: str,\n    run_id: str,\n\
          \    inputs: Output[Artifact],\n    data_path: str = \"\",\n    epochs:\
          \ int = 0,\n    learning_rate: float = 0.0,\n    overrides: str = \"\",\n\
          \    gpus: str = \"0\",\n    force: bool = False,\n) -> NamedTuple(\"Placement\"\
          , [(\"node_selector\", dict), (\"tolerations\", list)]):  # pyright: ignore\n\
          \    \"\"\"Validates the spec, freezes the list of input files and looks\
          \ up the live model.\"\"\"\n    from userfold.components.snapshot.executor\
          \ import register_run, take_snapshot\n    from userfold.components.snapshot.run_form\
          \ import gpu_count, model_name, resolve_spec\n    from userfold.core.runs.step_context\
          \ import running\n\n    with running(\"snapshot\", None, inputs) as step:\n\
          \        register_run(step, model_name(spec), store, run_id)\n        job\
          \ = resolve_spec(spec, data_path, epochs, learning_rate, overrides)\n  \
          \      # Decided here, so that asking for no GPUs in the run form also frees\
          \ the step of them.\n        placement = job.cluster.placement(gpu_count(gpus))\n\
          \        take_snapshot(step, job, store, run_id, force)\n    return placement\n\
          \n"
        image: userfold:0.1.0
pipelineInfo:
  name: snapshot
root:
  dag:
    outputs:
      artifacts:
        inputs:
          artifactSelectors:
          - outputArtifactKey: inputs
            producerSubtask: snapshot
      parameters:
        node_selector:
          valueFromParameter:
            outputParameterKey: node_selector
            producerSubtask: snapshot
        tolerations:
          valueFromParameter:
            outputParameterKey: tolerations
            producerSubtask: snapshot
    tasks:
      snapshot:
        cachingOptions:
          enableCache: true
        componentRef:
          name: comp-snapshot
        inputs:
          parameters:
            data_path:
              componentInputParameter: data_path
            epochs:
              componentInputParameter: epochs
            force:
              componentInputParameter: force
            gpus:
              componentInputParameter: gpus
            learning_rate:
              componentInputParameter: learning_rate
            overrides:
              componentInputParameter: overrides
            run_id:
              componentInputParameter: run_id
            spec:
              componentInputParameter: spec
            store:
              componentInputParameter: store
        taskInfo:
          name: snapshot
  inputDefinitions:
    parameters:
      data_path:
        defaultValue: ''
        isOptional: true
        parameterType: STRING
      epochs:
        defaultValue: 0.0
        isOptional: true
        parameterType: NUMBER_INTEGER
      force:
        defaultValue: false
        isOptional: true
        parameterType: BOOLEAN
      gpus:
        defaultValue: '0'
        isOptional: true
        parameterType: STRING
      learning_rate:
        defaultValue: 0.0
        isOptional: true
        parameterType: NUMBER_DOUBLE
      overrides:
        defaultValue: ''
        isOptional: true
        parameterType: STRING
      run_id:
        parameterType: STRING
      spec:
        parameterType: STRING
      store:
        parameterType: STRING
  outputDefinitions:
    artifacts:
      inputs:
        artifactType:
          schemaTitle: system.Artifact
          schemaVersion: 0.0.1
    parameters:
      node_selector:
        parameterType: STRUCT
      tolerations:
        parameterType: LIST
schemaVersion: 2.1.0
sdkVersion: kfp-2.18.2
