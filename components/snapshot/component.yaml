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
        end_if_unchanged:
          defaultValue: false
          isOptional: true
          parameterType: BOOLEAN
        epochs:
          defaultValue: ''
          isOptional: true
          parameterType: STRING
        force:
          defaultValue: false
          isOptional: true
          parameterType: BOOLEAN
        gpus:
          defaultValue: '0'
          isOptional: true
          parameterType: STRING
        learning_rate:
          defaultValue: ''
          isOptional: true
          parameterType: STRING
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
        snapshot_report:
          artifactType:
            schemaTitle: system.HTML
            schemaVersion: 0.0.1
      parameters:
        Output:
          parameterType: BOOLEAN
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
        - "import importlib.metadata, os, sys\nos.environ['USERFOLD_COMPILED_BY']\
          \ = '0.3.0'\nimage_release = importlib.metadata.version('userfold')\nif\
          \ image_release != '0.3.0':\n    print(\"error: This pipeline was compiled\
          \ by userfold 0.3.0 and its image has userfold %s, so compile and upload\
          \ it again with the image's release, or change the image.\" % image_release)\n\
          \    sys.exit(2)\n\nimport kfp\nfrom kfp import dsl\nfrom kfp.dsl import\
          \ *\nfrom typing import *\n\ndef snapshot(\n    spec: str,\n    store: str,\n\
          \    run_id: str,\n    inputs: Output[Artifact],\n    snapshot_report: Output[HTML],\n\
          \    data_path: str = \"\",\n    epochs: str = \"\",\n    learning_rate:\
          \ str = \"\",\n    overrides: str = \"\",\n    gpus: str = \"0\",\n    force:\
          \ bool = False,\n    end_if_unchanged: bool = False,\n) -> NamedTuple(\"\
          Result\", [(\"node_selector\", dict), (\"tolerations\", list), (\"Output\"\
          , bool)]):  # pyright: ignore\n    \"\"\"Validates the spec, freezes the\
          \ list of input files, and says whether the run goes on.\"\"\"\n    from\
          \ userfold.components import run_step  # pyright: ignore[reportMissingImports]\n\
          \n    return run_step(\n        \"snapshot\",\n        spec=spec,\n    \
          \    store=store,\n        run_id=run_id,\n        inputs=inputs,\n    \
          \    report=snapshot_report,\n        data_path=data_path,\n        epochs=epochs,\n\
          \        learning_rate=learning_rate,\n        overrides=overrides,\n  \
          \      gpus=gpus,\n        force=force,\n        end_if_unchanged=end_if_unchanged,\n\
          \    )\n\n"
        image: userfold:0.3.0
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
        snapshot_report:
          artifactSelectors:
          - outputArtifactKey: snapshot_report
            producerSubtask: snapshot
      parameters:
        Output:
          valueFromParameter:
            outputParameterKey: Output
            producerSubtask: snapshot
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
            end_if_unchanged:
              componentInputParameter: end_if_unchanged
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
      end_if_unchanged:
        defaultValue: false
        isOptional: true
        parameterType: BOOLEAN
      epochs:
        defaultValue: ''
        isOptional: true
        parameterType: STRING
      force:
        defaultValue: false
        isOptional: true
        parameterType: BOOLEAN
      gpus:
        defaultValue: '0'
        isOptional: true
        parameterType: STRING
      learning_rate:
        defaultValue: ''
        isOptional: true
        parameterType: STRING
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
      snapshot_report:
        artifactType:
          schemaTitle: system.HTML
          schemaVersion: 0.0.1
    parameters:
      Output:
        parameterType: BOOLEAN
      node_selector:
        parameterType: STRUCT
      tolerations:
        parameterType: LIST
schemaVersion: 2.1.0
sdkVersion: kfp-2.18.2
