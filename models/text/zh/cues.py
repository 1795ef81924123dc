"""What surrounds a number and decides how it is read: units, measure words and other cues.

Words are listed in both scripts, because Cantonese text is not simplified.
"""

import re

from stretto.models.text.tables import word_map

UNITS = word_map(
    "mm 毫米, cm 厘米, dm 分米, m 米, km 公里, nm 纳米, μm 微米, mg 毫克, g 克, kg 千克, t 吨, "
    "ml 毫升, mL 毫升, L 升, ms 毫秒, s 秒, min 分钟, h 小时, km/h 公里每小时, m/s 米每秒, "
    "Hz 赫兹, kHz 千赫, MHz 兆赫, GHz 吉赫, W 瓦, kW 千瓦, kWh 千瓦时, V 伏, mA 毫安, "
    "mAh 毫安时, dB 分贝, kcal 千卡, Pa 帕, kPa 千帕, °C 度, °F 华氏度, ° 度"
)
UNITS |= {
    length + caret + power: prefix + UNITS[length]
    for length in ("mm", "cm", "dm", "m", "km")
    for caret in ("", "^")
    for power, prefix in (("2", "平方"), ("3", "立方"))
}
CURRENCIES = word_map(
    "¥ 元, $ 美元, US$ 美元, HK$ 港元, NT$ 新台币, € 欧元, £ 英镑, ₩ 韩元, ₽ 卢布, ₹ 卢比"
)
RATIOS = word_map("% 百分之, ‰ 千分之")
OPERATORS = word_map("+ 加, - 减, * 乘, x 乘, / 除以, < 小于, > 大于, <= 小于等于, >= 大于等于")

MEASURE = (
    "(?:[个個位名人口只隻头頭匹条條张張本件次回遍趟场場家间間所座栋棟台辆輛架艘部套份篇首句段封"
    "支枝根把块塊片颗顆粒朵棵株杯瓶碗盘盤盒箱包袋桶双雙对對种種类類项項组組批倍步页頁笔筆门門节節"
    "岁歲年天日周週晚秒点點元角毛蚊斤克吨噸米里升尺寸亩畝瓦伏度分户戶票字万萬亿億千百多余餘]"
    "|小时|小時|星期|公[里斤升顷頃]|[厘毫微纳納][米升克秒安]|[平立]方|[美欧歐港韩韓][元币幣]|英[镑鎊里寸尺])"
)
# These name a position, so their 2 stays 二.
_RANK = "(?:年[级級]|分之|[月号號楼樓层層级級期章届屆])"
_ROOM = "(?:室|房|[号號]房)"
CODE_CUE = re.compile(
    r"(?:[号號码碼]|电话|電話|手机|手機|热线|熱線|[拨撥]打?|致[电電]|[邮郵][编編]|房[间間]|航班)"
    r"[是为為係: ]{0,3}$|[A-Za-z]$"
)
SCORE_CUE = re.compile(r"比[分例数數][是为為係: ]{0,3}$")
ORDINAL_CUE = re.compile("第 ?$")
MONTH_CUE = re.compile("(?<![个個])月 ?$")
DURATION_CUE = re.compile("[了约約近达達过過有今] ?$")

YEAR = r"(?:1\d|2[01])\d\d"
CLOCK = r"(?:[01]?\d|2[0-4]):[0-5]\d"
TO = r" ?[-~–—] ?"
COUNTED = re.compile(rf"(?:到\d{{1,2}})? ?{MEASURE}")
DAY = re.compile(r"(?:到\d{1,2})? ?日")
AGO = re.compile("年(?:前|以前|之久|的?[历歷]史)")
RANKED = re.compile(f" ?{_RANK}")
CONTINUED = re.compile(r"\.\d| ?[-~%‰A-Za-z]")
HOUSED = re.compile(f" ?{_ROOM}")
