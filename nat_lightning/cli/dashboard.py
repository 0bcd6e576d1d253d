"""nat-dashboard: build the W&B workspace for a project."""

from nat_lightning.base.errors import UserError
from nat_lightning.base.terminal import reporting_errors
from nat_lightning.cli.parser import command_parser


def main() -> None:
    parser = command_parser(
        "nat-dashboard",
        "Save a ready dashboard to a Weights & Biases project. Needs `wandb login`.",
    )
    parser.add_argument("entity", help="the W&B user or team")
    parser.add_argument("--project", default="nat-lightning", help="(nat-lightning)")
    parser.add_argument(
        "--layers", type=int, default=6, help="decoder layers to draw curves for (6)"
    )
    options = parser.parse_args()
    with reporting_errors():
        import wandb

        from nat_lightning.report.dashboard import build_workspace

        if not 1 <= options.layers <= 100:
            raise UserError(f"--layers must be a whole number from 1 to 100, not {options.layers}.")
        workspace = build_workspace(options.entity, options.project, options.layers)
        if not wandb.login(prompt=False, verify=False):
            raise UserError("You are not logged in to W&B. Run `wandb login` first.")
        try:
            print(workspace.save().url)
        except Exception as fault:  # its errors have no common base
            raise UserError(f"W&B did not save the dashboard: {fault}") from None
