rule preflight:
    """Check and time the GPU and the file system, before any heavy job."""
    input:
        data=bridge.preflight_data,
    output:
        bridge.preflight_marker,
    log:
        "results/logs/preflight.log",
    conda:
        bridge.environment
    resources:
        gpu=bridge.preflight_resource("gpu"),
        mem_mb=bridge.preflight_resource("mem_mb"),
        runtime=bridge.preflight_resource("runtime"),
    params:
        step=bridge.preflight_command,
    shell:
        "{params.step} --log {log:q}"
