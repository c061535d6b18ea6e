import html


rule export_run:
    """Write a run's certificate, beside all that is needed to check and use it."""
    input:
        inputs("run"),
    output:
        report(
            PATTERNS["run"][0],
            caption="../report/certificate.rst",
            category="Certificates",
            labels={"run": "{name}"},
        ),
    log:
        "results/logs/export_run/{name}.log",
    localrule: True
    conda:
        ENVIRONMENT
    params:
        stage=folder("run"),
        script=command("export_run"),
    shell:
        "{params.script} {params.stage:q} --log {log:q}"


rule plot:
    """Draw a figure as PDF and PNG, with its numbers as CSV."""
    input:
        inputs("figure"),
    output:
        [
            report(
                pattern,
                caption="../report/figure.rst",
                category="Figures",
                labels={"figure": "{name}", "format": Path(pattern).suffix[1:]},
            )
            for pattern in PATTERNS["figure"]
        ],
    log:
        "results/logs/plot/{name}.log",
    localrule: True
    conda:
        ENVIRONMENT
    params:
        stage=folder("figure"),
        # One line of HTML, so that `--report` reads no markup in it.
        caption=of_stage("figure", lambda stage: html.escape(" ".join(stage.settings["caption"].split()))),
        script=command("plot"),
    shell:
        "{params.script} {params.stage:q} --log {log:q}"
