report: "../report/workflow.rst"


rule write_report:
    """Execute the notebook of a run, a figure or the paper, or your own, and render it as one HTML page."""
    input:
        runs=bridge.input("report", "runs"),
        figures=bridge.input("report", "figures"),
        made=bridge.made_files("report"),
    output:
        report(
            bridge.patterns["report"][0],
            caption="../report/report.rst",
            category="Reports",
            labels={"report": "{name}"},
        ),
        bridge.patterns["report"][1:],
    log:
        "results/logs/write_report/{name}.log",
    wildcard_constraints:
        name=bridge.name_pattern,
    localrule: True
    conda:
        bridge.environment
    params:
        step=bridge.command("report"),
    shell:
        "{params.step} --log {log:q}"
