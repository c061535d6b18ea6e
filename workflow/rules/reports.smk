report: "../report/workflow.rst"


rule write_report:
    """Execute the notebook of a run, a figure or the paper, and render it as one HTML page."""
    input:
        bridge.parents("report"),
    output:
        report(
            PATTERNS["report"][0],
            caption="../report/report.rst",
            category="Reports",
            labels={"report": "{name}"},
        ),
        PATTERNS["report"][1:],
    log:
        "results/logs/write_report/{name}.log",
    localrule: True
    conda:
        ENVIRONMENT
    params:
        step=bridge.command("report"),
    shell:
        "{params.step} --log {log:q}"
