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
        gpu=1,
        mem_mb=10_000,
        runtime=20,
    params:
        step=bridge.preflight_command,
    shell:
        "{params.step} --log {log:q}"
