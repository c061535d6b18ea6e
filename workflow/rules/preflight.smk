rule preflight:
    """Check and time the GPU and the file system, before any heavy job."""
    input:
        bridge.preflight_inputs,
    output:
        str(PASSED),
    log:
        "results/logs/preflight.log",
    conda:
        ENVIRONMENT
    resources:
        gpu=bridge.preflight_needs("gpu"),
        mem_mb=bridge.preflight_needs("mem_mb"),
        runtime=bridge.preflight_needs("runtime"),
    params:
        step=bridge.preflight_command,
    shell:
        "{params.step} --log {log:q}"
