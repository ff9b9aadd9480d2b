"""Two weeks of forecasts for made-up shops, whose sales follow the weekday, the season and planned offers.

It tests the forecaster on the past, fits it, saves it, and draws what the saved file forecasts.
"""

import argparse
from pathlib import Path

import numpy as np
import pandas as pd

import framework
from framework.forecasting import Forecaster

HORIZON = 14
WEEK = {"high street": [0.8, 0.8, 0.9, 1.0, 1.2, 1.7, 0.6], "station": [1.2, 1.2, 1.2, 1.2, 1.3, 0.5, 0.4]}


def made_up_sales(shops, days):
    rng = np.random.default_rng(0)
    dates = pd.date_range(end="2025-06-30", periods=days)
    year = 1 + 0.2 * np.sin(2 * np.pi * dates.day_of_year.to_numpy() / 365)
    tables = []
    for shop in range(shops):
        site = list(WEEK)[shop % 2]
        offer = rng.random(days) < 0.08
        level = rng.lognormal(4, 0.8) * np.exp(rng.normal(0, 0.01, days).cumsum())
        sold = rng.poisson(level * year * np.take(WEEK[site], dates.day_of_week) * (1 + 0.7 * offer))
        tables.append(
            pd.DataFrame({"shop": f"Shop {shop + 1:02}", "day": dates, "site": site, "offer": offer, "sold": sold})
        )
    return pd.concat(tables)


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--quick", action="store_true", help="use a few short series, and train briefly")
    parser.add_argument("--out", type=Path, default=Path("out"), help="where the file and the picture go")
    args = parser.parse_args()
    args.out.mkdir(parents=True, exist_ok=True)

    table = made_up_sales(shops=4, days=150) if args.quick else made_up_sales(shops=30, days=500)
    is_past = table.day <= table.day.max() - pd.Timedelta(days=HORIZON)
    sales = table[is_past]
    plans = table.loc[~is_past, ["shop", "day", "offer"]]

    forecaster = Forecaster(
        HORIZON, id="shop", time="day", target="sold", static=["site"], known=["offer"], steps=4 if args.quick else None
    )
    errors = forecaster.backtest(sales, origins=4).errors
    print(errors.round(2).to_string(index=False, na_rep=""))
    print(f"Error over seasonal naive's: {errors.mae[0] / errors.mae[1]:.2f}")

    forecaster.fit(sales).save(args.out / "sales.safetensors")
    loaded = framework.load(args.out / "sales.safetensors")
    print(loaded.predict(future=plans, quantiles=[0.1, 0.9]).head().to_string(index=False))
    loaded.plot(args.out / "forecast.png", ids=sales.shop.unique()[:4], future=plans)


if __name__ == "__main__":
    main()
